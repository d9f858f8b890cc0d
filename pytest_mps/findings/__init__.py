"""Reading a project's source: whose code a file is, what its names stand for, and which findings are accepted."""

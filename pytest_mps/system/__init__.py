"""Files, memory, threads and imports: what we need of the operating system and of Python."""

"""Spawning and watching processes, and the files that they share."""

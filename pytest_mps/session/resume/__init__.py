"""Journalling a run, and taking it up in a new process. Start at `state`."""

"""Whether a process, its device and its fixtures are fit for the next test. Start at `recycle`."""

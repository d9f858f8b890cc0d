"""`--mps-audit`: finds the lines that will break on a Mac. Start at `plugin`, then `auditor` and `mode`."""

"""Our options, and which devices and dtypes they select. Every pytest run loads much of this."""

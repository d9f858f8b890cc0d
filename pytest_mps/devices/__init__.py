"""Choosing, probing and watching torch devices."""

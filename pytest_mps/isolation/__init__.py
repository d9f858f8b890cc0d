"""Supervised processes. Nothing here knows of manifests or of torch."""

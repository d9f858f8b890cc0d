"""`--mps-patch`: fixes for findings, each tried on a copy of the source, as a patch. Nothing here imports torch."""

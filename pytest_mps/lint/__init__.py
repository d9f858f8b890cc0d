"""`pytest-mps lint`: what will break on a Mac, from the source alone. Nothing here imports pytest or torch."""

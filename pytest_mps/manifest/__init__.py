"""The known-failure list. Nothing here imports pytest or torch."""

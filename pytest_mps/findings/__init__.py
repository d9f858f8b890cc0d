"""Finding the line of the user's own code behind a failure. Nothing here imports pytest or torch."""

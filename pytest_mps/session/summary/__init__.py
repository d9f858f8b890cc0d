"""The header and the closing section that we add to pytest's output."""

"""An active pytest run: joins devices, isolation and the manifest."""

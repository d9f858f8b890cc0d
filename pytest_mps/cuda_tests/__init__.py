"""`--mps-for-cuda`: in test code, CUDA means MPS. The library still sees no CUDA."""

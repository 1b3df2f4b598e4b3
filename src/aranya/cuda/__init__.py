"""Opens an NVIDIA GPU, and compiles the kernels for it."""

"""Opens an NVIDIA GPU, compiles the kernels for it, and holds arrays in its memory."""

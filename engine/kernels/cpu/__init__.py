"""numba kernels for float32 networks on a CPU. Results equal PyTorch's within rounding."""

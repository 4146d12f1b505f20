"""The CUDA kernels and graphs that `Gpu` launches."""

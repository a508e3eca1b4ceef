"""CUDA and HIP kernels: capturing their launches, compiling them, and launching them again."""

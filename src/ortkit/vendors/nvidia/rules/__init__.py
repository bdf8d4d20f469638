"""Rules on NVIDIA's driver, GPUs and libraries."""

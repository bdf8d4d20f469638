"""NVIDIA's GPUs, drivers, libraries and wheels."""

"""Collectors of NVIDIA's driver, libraries and tools."""

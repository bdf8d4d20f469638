"""Chooses NVIDIA's libraries and wheels for a build."""

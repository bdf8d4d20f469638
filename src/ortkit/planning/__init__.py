"""Decides, from facts alone, which packages would make an environment work."""


class Obstacle(Exception):
    """Why a build can't work. The text names no version of ONNX Runtime, so that releases can share it."""

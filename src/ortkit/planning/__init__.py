"""Decides, from facts alone, which packages would make an environment work."""

"""Turns the intent of a remedy into a plan, and that into commands for a shell."""

"""Code that the inspected interpreter runs, with or without ortkit installed.

It keeps to Python 3.8 and the standard library, and imports its siblings relatively, because `enter.py`
loads this folder as a package of its own.
"""

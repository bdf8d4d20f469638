"""Carries a plan out: downloads, the change itself, its journal, and bundles."""

from ortkit.errors import OrtkitError


class InstallError(OrtkitError):
    """A step failed for a reason outside the user's input, such as a dead index or a full disk."""

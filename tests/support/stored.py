"""Compares a stored JSON document with the record that was read from it."""

from ortkit.records.codec import encode


def lost(saved, record):
    """Return the saved values that the record does not have under the same key."""
    kept = _leaves(encode(record))
    return {path: leaf for path, leaf in _leaves(saved).items() if kept.get(path, ...) != leaf}


def _leaves(value, path=""):
    """Return each plain value of a JSON document, by its path."""
    if not (value and isinstance(value, (dict, list))):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {where: leaf for key, item in items for where, leaf in _leaves(item, f"{path}/{key}").items()}

"""Converts records to and from JSON values."""

from __future__ import annotations

import enum
import functools
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

_Record = TypeVar("_Record")
_hints = functools.cache(get_type_hints)


def encode(value: object) -> object:
    """Returns a record, or any value of one, as JSON has it."""
    if isinstance(value, enum.Enum):
        return value.value
    if not isinstance(value, tuple):
        return value
    items = [encode(item) for item in value]
    return dict(zip(value._fields, items)) if hasattr(value, "_fields") else items


def decode(record: type[_Record], value: object, where: str = "") -> _Record:
    """Returns the record for a JSON value, passing over unknown keys. Raises `ValueError` naming a bad field."""
    return cast(_Record, _decode(record, value, where or record.__name__.lower()))


def _decode(kind: Any, value: object, where: str) -> object:
    if type(value) is kind:
        return value
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Union:
        return None if value is None else _decode(arguments[0], value, where)
    if origin is Literal and value in arguments:
        return value
    if origin is tuple and isinstance(value, (list, tuple)):
        return tuple(_decode(arguments[0], item, f"{where}[{index}]") for index, item in enumerate(value))
    if hasattr(kind, "_fields") and isinstance(value, dict):
        return _decode_record(kind, value, where)
    if isinstance(kind, enum.EnumMeta) and value in list(kind):
        return kind(value)
    raise ValueError(f"{where} has an unexpected value")


def _decode_record(record: Any, value: dict[str, object], where: str) -> object:
    for name in record._fields:
        if name not in value and name not in record._field_defaults:
            raise ValueError(f"{where}.{name} is missing")
    present = {name: kind for name, kind in _hints(record).items() if name in value}
    return record(**{name: _decode(kind, value[name], f"{where}.{name}") for name, kind in present.items()})

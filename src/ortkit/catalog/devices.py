"""The earlier names of what is in `providers`."""

from ortkit.catalog.providers import DEVICES, Device, device_named, is_library, library_file, parse_device

named, parse = device_named, parse_device
__all__ = ["DEVICES", "Device", "is_library", "library_file", "named", "parse"]

"""Device and target names, and `treadle.load`."""

from treadle.devices.library import Library
from treadle.devices.loading import load
from treadle.devices.names import Device, device_named

__all__ = ["Device", "Library", "device_named", "load"]

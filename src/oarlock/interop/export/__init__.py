"""Turns a block of our IR into a stored program, spelled with the operations of Paddle 3.3.

Importing a module of rules adds them to the table.
"""

from oarlock.interop.export import arithmetic, control, declared, detection, movement, networks, quantization  # noqa: F401
from oarlock.interop.export.exporter import Exporter, ExportError
from oarlock.interop.export.model import export_model

__all__ = ["ExportError", "Exporter", "export_model"]

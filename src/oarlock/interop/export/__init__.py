"""Turns a block of our IR into a stored program, spelled with the operations of Paddle 3.3."""

from oarlock.interop.export import arithmetic, control, detection, movement, networks  # noqa: F401  (they fill the table)
from oarlock.interop.export.exporter import Exporter, ExportError
from oarlock.interop.export.model import export_model

__all__ = ["ExportError", "Exporter", "export_model"]

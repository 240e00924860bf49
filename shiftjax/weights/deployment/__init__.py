"""Exports that run without shiftjax."""

"""Masks for image files."""

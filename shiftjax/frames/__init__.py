"""Placements, which choose where an image is put, and the frames that run a function there."""

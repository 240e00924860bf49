"""Accuracy, consistency under shifts, and pictures of both."""

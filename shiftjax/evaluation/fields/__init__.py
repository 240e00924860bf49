"""The errors of a model of fields, and their report."""

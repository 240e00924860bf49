"""Compiling a train step for TPUs that are not there."""

"""Checks of shift invariance and equivariance, for your own tests."""

from shiftjax.testing.assertions import assert_shift_equivariant, assert_shift_invariant
from shiftjax.testing.tracing import Break, find_breaking_module

__all__ = ["Break", "assert_shift_equivariant", "assert_shift_invariant", "find_breaking_module"]

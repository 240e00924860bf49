"""Runs first in pytest and, by way of PYTHONPATH, in each Python that a test starts."""

import gc

# JAX's caches hold millions of objects, which frequent collections would keep walking through.
gc.set_threshold(100_000, 50, 100)

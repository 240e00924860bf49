"""The method's equations in float64 NumPy loops, sharing no code with the library.

Each takes one example, `(height, width, channels)`. Sizes and offsets are pairs, rows first, and
`wraps` tells for each axis whether it is circular. Only the tests' `harness` uses JAX.
"""

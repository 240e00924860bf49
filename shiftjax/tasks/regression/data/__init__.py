"""Fields on a grid, from files of arrays or from a solver."""

"""The arrays in files of fields, as xarray has them: their values, axes, grids and times."""

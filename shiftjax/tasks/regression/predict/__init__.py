"""`shiftjax predict` for a model of fields."""

"""From the flags of `shiftjax evaluate` to each task's audit."""

"""From examples to batches, for any task."""

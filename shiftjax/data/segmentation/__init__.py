"""Images with masks: where they come from, what their labels mean, and their augmentation."""

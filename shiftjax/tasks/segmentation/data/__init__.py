"""Images with masks: folders, benchmarks and the bundled scenes."""

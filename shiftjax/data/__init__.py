"""Data sets, and the Grain pipelines that turn them into batches."""

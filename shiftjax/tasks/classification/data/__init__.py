"""Labelled images: folders of classes, TFDS sets and TFRecord files."""

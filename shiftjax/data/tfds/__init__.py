"""TFDS sets and TFRecord files, read without TensorFlow."""

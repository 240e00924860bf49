"""What a saved model's inputs and labels mean, and how an image becomes an input."""

from shiftjax.preprocessing.dense import DensePreprocessing
from shiftjax.preprocessing.fields import FieldSpec
from shiftjax.preprocessing.images import Preprocessing
from shiftjax.preprocessing.labels import Labels

__all__ = ["DensePreprocessing", "FieldSpec", "Labels", "Preprocessing"]

"""What a task's audit of a saved model is given, and what it hands back."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from shiftjax.data.training_files import HeldOut
from shiftjax.evaluation.measures import Example
from shiftjax.evaluation.sides import Bind, Side
from shiftjax.tasks.classification.data.label_tables import LabelOptions
from shiftjax.tasks.classification.stored_images import StoredImages
from shiftjax.tasks.segmentation.data.labels import Labelling


class Data(NamedTuple):
    """Which images to audit on, and how to read them.

    Attributes:
        name: A folder, or the name of a TFDS set.
        split: None is the test or validation split, or else every image.
        data_dir: Where TFDS sets lie.
        limit: Takes only this many images, evenly spaced.
        has_labels: False leaves classes and masks unread.
        skip_unreadable: Whether an image that cannot be decoded is left out.
        labelling: Where the masks are, and what their values mean.
        options: How a CSV file of labels is read.
        held_out: Takes the images that the model was trained on out of a split, with remarks.
    """

    name: str
    split: str | None
    data_dir: str | None
    limit: int | None
    has_labels: bool
    skip_unreadable: bool
    labelling: Labelling
    options: LabelOptions | None = None
    held_out: HeldOut = lambda source: (source, [])

    def images(self) -> StoredImages:
        return StoredImages(
            self.name,
            self.split,
            self.data_dir,
            self.limit,
            self.skip_unreadable,
            self.options,
            self.held_out,
        )


class Plan(NamedTuple):
    """`notes` grow as the examples are read. `measure` returns something with `findings`."""

    examples: Iterator[Example]
    total: int
    notes: dict[str, Any]
    measure: Callable[[Side, Bind], Any]
    remarks: Sequence[str]

"""The examples of an audit, from a folder or a data set."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from shiftjax.data import listing
from shiftjax.data.pixels import advice, check_images
from shiftjax.data.source import spaced
from shiftjax.evaluation.audit.summary import Examples
from shiftjax.evaluation.camera import finer_scene
from shiftjax.evaluation.measures import Example, Settings
from shiftjax.images import Decoded, UnreadableImage, read_image
from shiftjax.inference.batches import batched
from shiftjax.log import say
from shiftjax.preprocessing import DensePreprocessing, Preprocessing
from shiftjax.tasks.classification.data import class_matching, datasets
from shiftjax.tasks.classification.data.label_tables import LabelOptions
from shiftjax.tasks.classification.measure import margin_for
from shiftjax.tasks.images.audit import Data

_CHUNK = 64


class StoredImages:
    """One split, or a whole folder. `notes` says what was read, and what was not."""

    def __init__(self, data: Data) -> None:
        name, data_dir, skip_unreadable = data.name, data.data_dir, data.skip_unreadable
        options = LabelOptions(*map(data.reading.get, LabelOptions._fields))
        splits = [data.split] if data.split else None
        source, remarks = data.held_out(*datasets.open_sources(name, splits, data_dir, options))
        self._source, self._skip_unreadable = source, skip_unreadable
        self._indices = spaced(len(source.records), data.limit)
        self._roots = [listing.absolute(name, data_dir), listing.absolute(name)]
        self._logit_of: Sequence[int] | None = None
        self.notes: dict[str, Any] = {"data": name, "split": source.split, "remarks": []}
        for remark in remarks:
            self.remark(remark)
        if not skip_unreadable:
            check_images(source, can_skip=skip_unreadable is not None)

    def __len__(self) -> int:
        return len(self._indices)

    def match_classes(self, class_names: Sequence[str] | None, count: int) -> None:
        """Finds each class among a model's logits. Until then, the examples have no labels."""
        self._logit_of, remark = class_matching.match(self._source.class_names, class_names, count)
        if remark:
            self.remark(remark)

    def margin(self, preprocess: Any, settings: Settings) -> int:
        """Returns `margin_for` the preprocessing, and notes what a real shift then brings in."""
        margin = margin_for(preprocess, settings)
        self.notes["border"] = "more of the photo" if margin else "background"
        if margin and preprocess.framed and preprocess.spare < margin:
            self.notes["border"] = "more of the photo, and background beyond its edges"
            self.remark(
                f"The crop frame's view leaves {preprocess.spare} pixels of a photo's short side "
                f"to move into, so real shifts of ±{margin} also bring in background. A smaller "
                "crop_fraction leaves more."
            )
        return margin

    def read(self, index: int, preprocess: Any, at_least: int | None = None) -> Decoded:
        image = self._source.records[index]["image"]
        # An error gives the whole path. Of a skipped image it is the report that tells.
        is_named_in_full = isinstance(image, str) and not self._skip_unreadable
        name = image if is_named_in_full else self._name(index)
        is_ours = isinstance(preprocess, Preprocessing | DensePreprocessing)
        return (preprocess.read if is_ours else read_image)(image, name=name, at_least=at_least)

    def examples(self, preprocess: Any, margin: int, steps: int = 1) -> Examples:
        """Returns the images with a margin, at `steps` times the model's resolution."""
        at_least = steps * preprocess.decode_side if isinstance(preprocess, Preprocessing) else None

        def example_at(index: int) -> Example | None:
            try:
                image = self.read(index, preprocess, at_least)
            except UnreadableImage as error:
                if not self._skip_unreadable:
                    remedy = advice(can_skip=self._skip_unreadable is not None)
                    raise UnreadableImage(f"{error} {remedy}") from error
                self.remark(f"{error} It is skipped.")
                return None
            if steps > 1:
                pixels = finer_scene(preprocess, image, margin, steps)
            else:
                pixels = np.asarray(preprocess(image, margin) if margin else preprocess(image))
            label = self._source.records[index]["label"]
            truth = None if self._logit_of is None else self._logit_of[label]
            return Example(index, self._name(index), pixels, truth)

        def stream() -> Iterator[Example]:
            with ThreadPoolExecutor(4) as pool:
                for chunk in batched(self._indices, _CHUNK):
                    yield from filter(None, pool.map(example_at, chunk))

        return Examples(stream(), len(self), self.notes)

    def _name(self, index: int) -> str:
        image = self._source.records[index]["image"]
        if not isinstance(image, str):
            return f"record {index}"
        folders = (root.rstrip("/") + "/" for root in self._roots)
        return next((image.removeprefix(x) for x in folders if image.startswith(x)), image)

    def remark(self, text: str) -> None:
        self.notes["remarks"].append(text)
        say(text)

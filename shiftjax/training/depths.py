"""How deep in a model each parameter lies, which decides whether it learns and how fast."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Self

from shiftjax.errors import UsageError
from shiftjax.models.cvt import CvT
from shiftjax.models.registry import Model, backbone_of, network_of
from shiftjax.models.unet import UNet

Path = Sequence[str]


@dataclasses.dataclass(frozen=True)
class Depths:
    """Counts 0 for the tokenizer, one more for each block, and `top` for what follows them.

    Attributes:
        blocks: The number of blocks in each stage.
        has_decoder: Whether the backbone's parameters lie under `backbone`.
        embeds_stages: Whether each stage starts with an embedding, as CvT's do. Otherwise the
            merging between two stages ends the first, as in Swin's code.
        has_encoder: Whether a U-Net's way down stands for the backbone.
    """

    blocks: Sequence[int]
    has_decoder: bool
    embeds_stages: bool = False
    has_encoder: bool = False

    @classmethod
    def of(cls, model: Model, own_stages: bool) -> Self:
        """Without `own_stages`, every model is read as Swin is."""
        backbone, network = backbone_of(model), network_of(model)
        families = (isinstance(backbone, CvT), isinstance(network, UNet)) if own_stages else ()
        return cls(backbone.depths, network is not backbone, *families)

    @property
    def top(self) -> int:
        return sum(self.blocks) + 1

    def __call__(self, path: Path) -> int:
        if (name := self._in_backbone(path)) is None or name.startswith("norm/"):
            return self.top
        if merging := re.match(r"merging_(\d+)", name):
            return self._start(int(merging[1]) + 1)
        if name.startswith("class_token"):  # it joins at the last stage
            return self._start(len(self.blocks) - 1)
        stage, block = (re.search(rf"\b{x}_(\d+)", name) for x in ("(?:stage|encoder)", "block"))
        index = int(stage[1]) if stage else 0
        return sum(self.blocks[:index]) + int(block[1]) + 1 if block else self._start(index)

    def is_frozen(self, path: Path, freeze: int | str | None) -> bool:
        """`freeze` is `"backbone"`, or the number of its first stages."""
        if not isinstance(freeze, int):
            return freeze is not None and self._in_backbone(path) is not None
        if freeze > len(self.blocks):
            raise UsageError(
                f"config.optimizer.freeze is {freeze}, but the model has {len(self.blocks)} "
                "stage(s). Lower it, or set it to 'backbone'."
            )
        return self(path) <= sum(self.blocks[:freeze])

    def _start(self, stage: int) -> int:
        """The depth of what leads into a stage. For the first, that is the tokenizer."""
        return sum(self.blocks[:stage]) + (self.embeds_stages and stage > 0)

    def _in_backbone(self, path: Path) -> str | None:
        """A parameter's name within the backbone, if it lies there."""
        if self.has_encoder:
            return "/".join(path) if re.match("tokenizer|encoder_|merging_", path[0]) else None
        if self.has_decoder:
            return "/".join(path[1:]) if path[0] == "backbone" else None
        return "/".join(path) if path[0] != "head" else None

"""How deep in a model each parameter lies, which decides whether it learns and how fast."""

import dataclasses
import re
from collections.abc import Sequence

from shiftjax.errors import UsageError
from shiftjax.models.registry import Model, backbone_of, network_of

Path = Sequence[str]


@dataclasses.dataclass(frozen=True)
class Depths:
    """Counts 0 for the tokenizer, one more for each block, and `top` for what follows them.

    Attributes:
        blocks: The number of blocks in each stage.
        has_decoder: Whether the backbone's parameters lie under `backbone`.
    """

    blocks: Sequence[int]
    has_decoder: bool

    @classmethod
    def of(cls, model: Model) -> "Depths":
        backbone = backbone_of(model)
        return cls(backbone.depths, network_of(model) is not backbone)

    @property
    def top(self) -> int:
        return sum(self.blocks) + 1

    def __call__(self, path: Path) -> int:
        if not self._in_backbone(path):
            return self.top
        name = "/".join(path[self.has_decoder :])
        if merging := re.match(r"merging_(\d+)", name):  # it ends its stage, as in Swin's code
            return sum(self.blocks[: int(merging[1]) + 1])
        if name.startswith("class_token"):  # it joins at the last stage
            return sum(self.blocks[:-1])
        stage, block = (re.search(rf"\b{kind}_(\d+)", name) for kind in ("stage", "block"))
        if stage or block:
            before = sum(self.blocks[: int(stage[1])]) if stage else 0
            return before + (int(block[1]) + 1 if block else 0)
        return self.top if name.startswith("norm/") else 0

    def is_frozen(self, path: Path, freeze: int | str | None) -> bool:
        """`freeze` is `"backbone"`, or the number of its first stages."""
        if not isinstance(freeze, int):
            return freeze is not None and self._in_backbone(path)
        if freeze > len(self.blocks):
            raise UsageError(
                f"config.optimizer.freeze is {freeze}, but the model has {len(self.blocks)} "
                "stage(s). Lower it, or set it to 'backbone'."
            )
        return self(path) <= sum(self.blocks[:freeze])

    def _in_backbone(self, path: Path) -> bool:
        return path[0] == "backbone" if self.has_decoder else path[0] != "head"

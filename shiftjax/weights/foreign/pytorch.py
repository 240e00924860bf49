"""What checkpoints from PyTorch have in common: their names, layouts and refusals."""

import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from shiftjax.errors import UsageError
from shiftjax.ops.arrays import Pair, as_pair, as_side
from shiftjax.weights.description import Description, Variables
from shiftjax.weights.hub import Files
from shiftjax.weights.tensors import Origin, assemble

Config = Mapping[str, Any]

# A key map takes one of our modules or variables, without its numbers, to a name in the file or to
# several that are joined. There {s} is its stage, {b} its block and {next} the stage after.
# Outside the stages {n} is its own number, and {n_from_one} that counted from one.
KeyMap = Mapping[str, str | tuple[str, ...]]

# Buffers that follow from the architecture or count steps. They carry no weights.
BUFFERS = (
    "attn_mask",
    "k_bias",
    "n_averaged",
    "num_batches_tracked",
    "relative_coords_table",
    "relative_position_index",
)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# What torch.compile, FSDP and activation checkpointing put into a name, at any depth.
_WRAPPERS = re.compile(r"\b_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.")
# Layouts that are not read, by a tensor that only they have.
_OTHER_LAYOUTS = {
    r"\.lora_A\.": "those of unmerged PEFT adapters. Save model.merge_and_unload() instead",
    r"\.(SCB|qweight|absmax)$": "quantised. Save the model's floating-point weights",
    r"(^|\.)features\.0\.0\.weight$": (
        "in torchvision's layout, which has no converter. Rename them to timm's, and save that "
        "model with timm.models.save_for_hf"
    ),
    r"(?<!encoder)(^|\.)layers\.0\.downsample\.reduction": (
        "in the layout of the Swin authors and of timm before 0.9. Convert them with "
        "timm.create_model(NAME, pretrained=True, num_classes=N, pretrained_cfg_overlay="
        "{'file': FILE, 'num_classes': N}) and timm.models.save_for_hf"
    ),
    r"\.q_proj\.weight$": (
        "named as transformers names them in memory. Load them with load_state_dict, and save the "
        "model with save_pretrained"
    ),
}
_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
# The axes of length one that these have in the file, before ours and after.
_SINGLETONS = {
    "class_token": (2, 0),
    "register_tokens": (1, 0),
    "position_embedding": (1, 0),
    "log_scale": (0, 2),
}


def read_variables(
    files: Files, origins: Mapping[str, Origin], unapplied: Collection[str] = ()
) -> Variables:
    """Reads a checkpoint, less its buffers, its wrappers' names and any `unapplied` tensors."""
    tensors = {
        _WRAPPERS.sub("", name): x
        for name, x in files.read_tensors().items()
        if name.rpartition(".")[2] not in BUFFERS
    }
    stem = next(x.names[0] for path, x in origins.items() if path.endswith("/tokenizer/kernel"))
    prefixes = sorted(
        name.removesuffix(stem) for name in tensors if f".{name}".endswith(f".{stem}")
    )
    if len(prefixes) > 1:
        raise UsageError(
            f"{files.location} holds several models, under {' and '.join(map(repr, prefixes))}. "
            "Save the one that you mean alone."
        )
    # A wrapper such as DataParallel or a Lightning module holds the whole model under one name.
    if prefix := "".join(prefixes):
        if others := sorted(name for name in tensors if not name.startswith(prefix)):
            message = f"{len(others)} tensor(s) outside {prefix!r} are left out, such as"
            warnings.warn(f"{message} {others[0]}.", stacklevel=1)
        tensors = {x.removeprefix(prefix): y for x, y in tensors.items() if x.startswith(prefix)}
    expected = {name for origin in origins.values() for name in origin.names}
    for pattern, layout in _OTHER_LAYOUTS.items():
        if any(re.search(pattern, name) for name in tensors.keys() - expected):
            raise UsageError(f"The tensors of {files.location} are {layout}.")
    applied = {name: x for name, x in tensors.items() if name not in unapplied}
    return assemble(applied, origins, files.location)


def origins(description: Description, keys: KeyMap) -> dict[str, Origin]:
    """Returns the origin of each of a model's variables."""
    last_stage = len(description.options["depths"]) - 1
    found = {}
    for path, shape in description.shapes().items():
        variable = re.sub(r"_\d+", "", path.partition("/")[2])
        module, _, leaf = variable.rpartition("/")
        entry, suffix = keys.get(variable), ""
        if entry is None:
            entry, suffix = keys[module], "." + _LEAVES.get(leaf, leaf)

        numbers = {kind: int(n) for kind, n in re.findall(r"([a-z]+)_(\d+)", path)}
        stage = numbers.get("stage", numbers.get("merging", last_stage))
        n = next(iter(numbers.values()), 0)
        fields = {"s": stage, "b": numbers.get("block"), "next": stage + 1}
        names = [
            template.format(**fields, n=n, n_from_one=n + 1) + suffix
            for template in ([entry] if isinstance(entry, str) else entry)
        ]
        found[path] = _origin(names, leaf, (*shape[:-1], shape[-1] // len(names)))
    return found


def under(ours: str, theirs: str, keys: KeyMap) -> KeyMap:
    """Puts prefixes before both sides of a key map."""
    return {
        ours + key: theirs + entry if isinstance(entry, str) else tuple(theirs + x for x in entry)
        for key, entry in keys.items()
    }


def require(config: Config, **supported: Any) -> None:
    """Raises if the config sets one of these to another value, which our models cannot follow."""
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise UsageError(f"Its {key} is {config[key]!r}, and only {value!r} is supported.")


def side_of(key: str, size: Any) -> int:
    """Returns the side of a square that is given as one number or two."""
    sides = set(np.ravel(size).tolist())
    if len(sides) != 1:
        raise UsageError(f"Its {key} is {size!r}, and only a square is supported.")
    return int(sides.pop())


def size_of(key: str, size: Any) -> int | Pair:
    """Returns a side, or a height and a width, of one number, two, or transformers' dictionary."""
    size = [size["height"], size["width"]] if isinstance(size, dict) else size
    return as_side(as_pair(f"Its {key}", size))


def per_channel(values: Any, channels: int) -> tuple[float, ...]:
    """Spreads a mean or a deviation over the channels, averaging one made for other channels."""
    values = np.ravel(values) if np.size(values) == channels else np.full(channels, np.mean(values))
    return tuple(map(float, values))


def colours(mean: tuple[float, ...], std: tuple[float, ...]) -> dict[str, Any]:
    """A preprocessing's settings for statistics on a scale of 0 to 1. No photo has other bands."""
    if len(mean) in (1, 3):
        return {"mean": mean, "std": std}
    return {"mean": np.multiply(mean, 255), "std": np.multiply(std, 255), "raw": "8-bit"}


def _origin(names: list[str], leaf: str, shape: tuple[int, ...]) -> Origin:
    match leaf, shape:
        case "kernel", (inputs, outputs):
            return Origin(names, (outputs, inputs), np.transpose)
        case "kernel", (rows, columns, channels):
            return Origin(names, (channels, 1, rows, columns), lambda x: x[:, 0].transpose(1, 2, 0))
        case "kernel", (rows, columns, inputs, outputs):
            return Origin(
                names, (outputs, inputs, rows, columns), lambda x: x.transpose(2, 3, 1, 0)
            )
    before, after = _SINGLETONS.get(leaf, (0, 0))
    return Origin(names, (1,) * before + shape + (1,) * after, lambda x: x.reshape(shape))

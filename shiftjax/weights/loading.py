"""Opening a saved model, wherever it came from."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from shiftjax.errors import UsageError
from shiftjax.models.registry import Model
from shiftjax.weights.adapting import adapt
from shiftjax.weights.description import Metadata, Saved, Variables
from shiftjax.weights.exports import open_export
from shiftjax.weights.foreign import timm, transformers, upernet
from shiftjax.weights.hub import CONFIG, Files


def _open_transformers(files: Files, config: Mapping[str, Any]) -> Saved:
    reader = {"upernet": upernet, "timm_wrapper": timm}.get(config["model_type"], transformers)
    saved: Saved = reader.open_checkpoint(files, config)
    return saved


_CONVERT = (
    "For PyTorch weights alone, load them into their model, and call save_pretrained or "
    "timm.models.save_for_hf(model, FOLDER, safe_serialization=True)."
)
# The key by which each kind of config is known.
_FORMATS = {
    "format_version": open_export,
    "model_type": _open_transformers,
    "architecture": timm.open_checkpoint,
}


def load(
    source: str | os.PathLike[str], *, adaptive: bool | None = None, **options: Any
) -> tuple[Model, Variables]:
    """Opens a saved model. Without options, it is as it was saved.

    Args:
        source: A run's folder, an export, or a safetensors checkpoint of transformers or timm. Any
            but a run may be a name on the Hugging Face Hub, as `owner/name` or
            `owner/name@revision`. A Trainer's folder gives its last checkpoint.
        adaptive: Switches the family's adaptive modules on or off. The boundary and the low-pass
            filter stay as they were in training, so a baseline's weights load as open and
            unfiltered.
        **options: As for `create_model`. A new `num_classes` gives a new, untrained head. A new
            `window` or `image_size` resizes the position tables that depend on it, and
            `channels` fits the first layer to that many. Another `task`,
            `"classification"` or `"segmentation"`, keeps only the backbone. With
            `frame="crop"` a classifier takes the larger view that `metadata` then prepares, and
            `frame=None` takes a saved frame off. `bits`, `fill_value` and `accept` say how that
            preprocessing reads images, and leave the weights as they are.

    Returns:
        The model and its variables, on the default device.

    Example:
        >>> model, variables = load("google/vit-base-patch16-224", frame="crop")  # doctest: +SKIP
        >>> logits = model.apply(variables, jnp.zeros((1, 256, 256, 3)))  # doctest: +SKIP
    """
    saved = adapt(open_saved(source), {"adaptive": adaptive, **options})
    return saved.description.model, jax.device_put(saved.read())


def metadata(source: str | os.PathLike[str], **options: Any) -> Metadata:
    """Returns a saved model's class names and preprocessing, without reading its weights.

    Args:
        source: As for `load`.
        **options: Those that `load` had, if they change `image_size`, `num_classes` or `frame`.

    Example:
        >>> metadata("google/vit-base-patch16-224").preprocessing("cat.jpg").shape  # doctest: +SKIP
        (224, 224, 3)
    """
    return adapt(open_saved(source), options).description.metadata


def open_saved(source: str | os.PathLike[str]) -> Saved:
    """Tells the kinds of source apart."""
    if not isinstance(source, str | os.PathLike) or source == "":
        raise UsageError(f"Expected a folder or a name on the Hugging Face Hub, got {source!r}.")
    if str(source).startswith("gs://"):
        from shiftjax.weights import runs

        if run := runs.open_run(source):
            return run
        raise UsageError(f"Found no run in {source}. From a bucket, only runs are read.")
    files = Files.at(source)
    if not files.on_hub and Path(files.location).is_file():
        raise UsageError(
            f"{source} is a file. Give a checkpoint's folder, with its {CONFIG}. {_CONVERT}"
        )
    config = files.read_json(CONFIG)
    for key, open_format in _FORMATS.items():
        if config is not None and key in config:
            try:
                return open_format(files, config)
            except UsageError as error:
                raise UsageError(f"Cannot load {source}. {error}") from None
            except KeyError as error:
                raise UsageError(f"Cannot load {source}. Its settings lack {error}.") from None
            except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
                raise UsageError(
                    f"Cannot load {source}. Its settings are malformed: {error!r}."
                ) from error

    if not files.on_hub:
        from shiftjax.weights import runs

        if run := runs.open_run(source):
            return run
        if last := _last_of_trainer(Path(files.location)):
            warnings.warn(f"Opening {last}, the last step in {source}.", stacklevel=1)
            return open_saved(last)
        if inside := sorted(Path(files.location).glob(f"*/{CONFIG}")):
            raise UsageError(f"Found no checkpoint in {source}. Did you mean {inside[-1].parent}?")
    if advice := files.other_layout():
        raise UsageError(f"Cannot load {source}. {advice}")
    raise UsageError(
        f"Found no checkpoint in {source}. Expected the --workdir of `shiftjax train`, or a "
        f"{CONFIG} from `shiftjax export`, transformers or timm. {_CONVERT}"
    )


def _last_of_trainer(folder: Path) -> Path | None:
    steps = {
        x.parent.name.removeprefix("checkpoint-"): x.parent
        for x in folder.glob("checkpoint-*/*config.json")
    }
    return steps.get(max(filter(str.isdecimal, steps), key=int, default=""))

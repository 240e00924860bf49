"""Classifiers and bare models, as transformers saves them."""

from shiftjax.errors import UsageError
from shiftjax.models.registry import nearest_name
from shiftjax.ops.arrays import as_pair
from shiftjax.weights.description import Description, Metadata, Saved, Variables
from shiftjax.weights.foreign import pytorch
from shiftjax.weights.foreign.pytorch import Config, under
from shiftjax.weights.foreign.transformers_families import FAMILIES
from shiftjax.weights.foreign.transformers_processors import preprocessing, usual_processor
from shiftjax.weights.hub import Files


def open_checkpoint(files: Files, config: Config) -> Saved:
    model_type = config["model_type"]
    stem = model_type.replace("_", "")
    architecture = (config.get("architectures") or [f"{stem}ForImageClassification"])[0]
    kind = architecture.lower().removeprefix(stem)
    if model_type not in FAMILIES or kind not in ("forimageclassification", "model"):
        raise UsageError(
            f"Its architecture is {architecture}. From transformers, Swin, Swinv2, Cvt, ViT, "
            "Dinov2 and Dinov2WithRegisters are supported, bare or ForImageClassification, and "
            "UperNet on Swin. For another head, load it with AutoModel and save that backbone."
        )
    family = FAMILIES[model_type]
    prefix, names = ("", ()) if kind == "model" else (f"{model_type}.", class_names(config))
    # CvT's last norm belongs to its classifier.
    keys = {"norm": "layernorm", "head": "classifier", **under("", prefix, family.keys)}

    options = {**family.options(config), "num_classes": len(names) or None}
    # transformers itself takes one label for a regression.
    problem = config.get("problem_type") or ("regression" if len(names) == 1 else "single_label")
    prepared = preprocessing(files, config, usual_processor(config))
    metadata = Metadata(names, prepared, problem.removesuffix("_classification"))
    if family.name.startswith("swin") and len(set(size := prepared.trained_size)) > 1:
        _check_windows(config, size)
        options["square_windows"] = True
    description = Description.of(nearest_name(family.name, options), options, metadata)

    def read() -> Variables:
        unapplied = [prefix + name for name in family.unapplied]
        return pytorch.read_variables(files, pytorch.origins(description, keys), unapplied)

    return Saved(description, read)


def _check_windows(config: Config, size: tuple[int, int]) -> None:
    """Its SwinV2 fits windows to the height in its config, whatever the input."""
    height = as_pair("Its image_size", config["image_size"])[0]
    spanned = config["window_size"] * config["patch_size"] << (len(config["depths"]) - 1)
    if config["model_type"] == "swinv2" and height != min(size) and min(height, *size) <= spanned:
        raise UsageError(
            f"Its windows are made for a height of {height} and its images are {size}. SwinV2 is "
            "supported where that height is the images' shorter side."
        )


def class_names(config: Config) -> tuple[str, ...]:
    if (labels := config.get("id2label")) is None:  # transformers leaves its default out
        return tuple(f"LABEL_{i}" for i in range(config.get("num_labels", 2)))
    if sorted(map(int, labels)) != list(range(len(labels))):
        raise UsageError("Its id2label must number the classes from 0, without gaps.")
    return tuple(str(labels[key]) for key in sorted(labels, key=int))

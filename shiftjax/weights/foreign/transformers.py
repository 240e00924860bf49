"""Classifiers and bare models, as transformers saves them."""

from shiftjax.errors import UsageError
from shiftjax.models.registry import nearest_name
from shiftjax.weights.description import Description, Metadata, Saved, Variables
from shiftjax.weights.foreign import pytorch
from shiftjax.weights.foreign.pytorch import Config, under
from shiftjax.weights.foreign.transformers_families import FAMILIES
from shiftjax.weights.foreign.transformers_processors import preprocessing, usual_processor
from shiftjax.weights.hub import Files
from shiftjax.weights.tensors import assemble


def open_checkpoint(files: Files, config: Config) -> Saved:
    model_type = config["model_type"]
    stem = model_type.replace("_", "")
    architecture = (config.get("architectures") or [f"{stem}ForImageClassification"])[0]
    kind = architecture.lower().removeprefix(stem)
    if model_type not in FAMILIES or kind not in ("forimageclassification", "model"):
        raise UsageError(
            f"Its architecture is {architecture}. From transformers, Swin, Swinv2, Cvt, ViT, "
            "Dinov2 and Dinov2WithRegisters are supported, bare or ForImageClassification, and "
            "UperNet on Swin."
        )
    family = FAMILIES[model_type]
    prefix, names = ("", ()) if kind == "model" else (f"{model_type}.", class_names(config))
    # CvT's last norm belongs to its classifier.
    keys = {"norm": "layernorm", "head": "classifier", **under("", prefix, family.keys)}

    options = {**family.options(config), "num_classes": len(names) or None}
    # transformers itself takes one label for a regression.
    problem = config.get("problem_type") or ("regression" if len(names) == 1 else "single_label")
    metadata = Metadata(
        names,
        preprocessing(files, config, usual_processor(config)),
        problem.removesuffix("_classification"),
    )
    description = Description.of(nearest_name(family.name, options), options, metadata)

    def read() -> Variables:
        tensors = pytorch.read_weights(files)
        for name in family.unapplied:
            tensors.pop(prefix + name, None)
        return assemble(tensors, pytorch.origins(description, keys), files.location)

    return Saved(description, read)


def class_names(config: Config) -> tuple[str, ...]:
    if (labels := config.get("id2label")) is None:  # transformers leaves its default out
        return tuple(f"LABEL_{i}" for i in range(config.get("num_labels", 2)))
    if sorted(map(int, labels)) != list(range(len(labels))):
        raise UsageError("Its id2label must number the classes from 0, without gaps.")
    return tuple(str(labels[key]) for key in sorted(labels, key=int))

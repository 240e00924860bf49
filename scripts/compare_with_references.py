"""Compares the baselines with timm and transformers, on checkpoints that they save.

pip install torch torchvision timm transformers
python -m scripts.compare_with_references [--record]

Every tensor is random. `--record` also rewrites the small cases in tests/recorded.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from safetensors.numpy import load_file, save_file

import shiftjax
from scripts.random_weights import all_logits, random_images, random_photo, random_tensors, sampled

TOLERANCE = 1e-4
RECORDED = Path(__file__).parents[1] / "tests/recorded"


class Case(NamedTuple):
    package: str
    architecture: str
    arguments: dict[str, Any]
    sizes: list[tuple[int, int]]
    bare: bool = False


class Reference(NamedTuple):
    classify: Callable[[torch.Tensor], torch.Tensor]
    preprocess: Callable[[Image.Image], torch.Tensor]


_STAGES = {"out_features": ["stage1", "stage2", "stage3", "stage4"]}
_DINOV2_B = {"image_size": 518, "patch_size": 14}
_DINOV2_L = {**_DINOV2_B, "hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16}
FULL_SIZE = {
    "transformers_upernet_swin_t": Case(
        "transformers", "upernet", {"backbone": _STAGES}, [(512, 512), (180, 240)]
    ),
    "transformers_swin_t": Case("transformers", "swin", {}, [(224, 224), (250, 300)]),
    "transformers_swinv2_t": Case(
        "transformers", "swinv2", {"image_size": 256, "window_size": 8}, [(256, 256), (250, 241)]
    ),
    "transformers_cvt_13": Case("transformers", "cvt", {}, [(224, 224), (181, 250)]),
    "transformers_vit_b16": Case("transformers", "vit", {}, [(224, 224)]),
    "transformers_dinov2_b14": Case("transformers", "dinov2", _DINOV2_B, [(224, 224), (115, 160)]),
    "transformers_dinov2_l14_registers": Case(
        "transformers", "dinov2_with_registers", _DINOV2_L, [(224, 224)]
    ),
    "timm_swin_t": Case("timm", "swin_tiny_patch4_window7_224", {}, [(224, 224)]),
    "timm_swinv2_t": Case("timm", "swinv2_tiny_window8_256", {}, [(256, 256)]),
    "timm_swin_t_at_256": Case(
        "timm", "swin_tiny_patch4_window7_224", {"img_size": 256}, [(256, 256)]
    ),
    "timm_mvitv2_t": Case("timm", "mvitv2_tiny", {}, [(224, 224), (221, 222)]),
}
_SWIN = {"embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}
_CVT = {"embed_dim": [8, 8, 16], "depth": [1, 2, 3], "num_heads": [1, 2, 2]}
_VIT = {"hidden_size": 16, "intermediate_size": 64, "num_attention_heads": 2, "patch_size": 8}
_DINOV2 = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "patch_size": 8,
    "image_size": 44,
}
_REGISTERS = {**_DINOV2, "num_register_tokens": 3}
_SWIN_BACKBONE = {**_SWIN, **_STAGES, "depths": [2, 1, 2, 2], "num_heads": [1, 2, 2, 2]}
SMALL = {
    # The strides divide neither side, and the last two maps are lower than the window.
    "transformers_upernet": Case(
        "transformers",
        "upernet",
        {"backbone": _SWIN_BACKBONE, "hidden_size": 8, "auxiliary_channels": 4},
        [(37, 150)],
    ),
    "transformers_swin": Case("transformers", "swin", {**_SWIN, "image_size": 32}, [(37, 50)]),
    "transformers_swinv2": Case("transformers", "swinv2", {**_SWIN, "image_size": 64}, [(37, 50)]),
    "transformers_cvt": Case("transformers", "cvt", _CVT, [(37, 50)]),
    "transformers_vit": Case(
        "transformers", "vit", {**_VIT, "num_hidden_layers": 2, "image_size": 32}, [(32, 32)]
    ),
    # The patch divides no side. The table of 5×5 shrinks along one axis and grows along the other.
    "transformers_dinov2": Case("transformers", "dinov2", _DINOV2, [(19, 53)]),
    "transformers_dinov2_bare": Case("transformers", "dinov2", _DINOV2, [(19, 53)], bare=True),
    "transformers_dinov2_registers": Case(
        "transformers", "dinov2_with_registers", _REGISTERS, [(19, 53)]
    ),
    "transformers_dinov2_registers_bare": Case(
        "transformers", "dinov2_with_registers", _REGISTERS, [(19, 53)], bare=True
    ),
    # The window divides no map. The last is smaller than it, so timm's last table is too.
    "timm_swin": Case(
        "timm",
        "swin_tiny_patch4_window7_224",
        {
            **_SWIN,
            "window_size": 6,
            "img_size": 28,
            "patch_size": 2,
            "depths": [2, 2, 1],
            "num_heads": [1, 2, 2],
        },
        [(28, 28)],
    ),
    "timm_swinv2": Case(
        "timm",
        "swinv2_base_window12to16_192to256",
        {**_SWIN, "img_size": 40},
        [(40, 40)],
    ),
    # The window spans the last map's height alone, where the two libraries differ.
    "transformers_swin_oblong": Case(
        "transformers", "swin", {**_SWIN, "image_size": [32, 64]}, [(32, 64)]
    ),
    "transformers_swinv2_oblong": Case(
        "transformers", "swinv2", {**_SWIN, "image_size": [32, 64]}, [(32, 64)]
    ),
    "transformers_vit_oblong": Case(
        "transformers", "vit", {**_VIT, "num_hidden_layers": 1, "image_size": [24, 40]}, [(24, 40)]
    ),
    "timm_swin_oblong": Case(
        "timm",
        "swin_tiny_patch4_window7_224",
        {**_SWIN, "window_size": (6, 4), "img_size": (32, 64)},
        [(32, 64)],
    ),
    "timm_swinv2_oblong": Case(
        "timm",
        "swinv2_tiny_window8_256",
        {**_SWIN, "window_size": (6, 4), "img_size": (32, 64)},
        [(32, 64)],
    ),
    # timm's config cannot describe a narrower MViT.
    "timm_mvitv2": Case("timm", "mvitv2_tiny", {"img_size": 96}, [(96, 96)]),
}


def auto_model(case: Case) -> Any:
    if case.architecture == "upernet":
        return transformers.AutoModelForSemanticSegmentation
    return transformers.AutoModel if case.bare else transformers.AutoModelForImageClassification


def save_initial(case: Case, classes: int, folder: Path) -> None:
    if case.package == "timm":
        model = timm.create_model(case.architecture, num_classes=classes, **case.arguments)
        timm.models.save_for_hf(model, folder, safe_serialization=True)
        return
    arguments = dict(case.arguments)
    if case.architecture == "upernet":
        arguments["backbone_config"] = transformers.SwinConfig(**arguments.pop("backbone"))
    config = transformers.AutoConfig.for_model(case.architecture, num_labels=classes, **arguments)
    auto_model(case).from_config(config).save_pretrained(folder)
    colours = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    if case.architecture == "cvt":
        transformers.ConvNextImageProcessorPil(size=32, **colours).save_pretrained(folder)
    elif case.architecture == "upernet":
        transformers.SegformerImageProcessorPil(size=64, **colours).save_pretrained(folder)
    elif case.architecture.startswith("dinov2"):
        sizes = {"size": {"shortest_edge": 32}, "crop_size": 28}
        transformers.BitImageProcessorPil(**sizes, **colours).save_pretrained(folder)
    else:
        size = dict(zip(("height", "width"), np.resize(config.image_size, 2).tolist(), strict=True))
        transformers.ViTImageProcessorPil(size=size, **colours).save_pretrained(folder)


def load_and_save_again(case: Case, folder: Path) -> Reference:
    """Has the reference read the folder's weights and write them back its own way."""
    if case.package == "timm":
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        (folder / "model.safetensors").unlink()
        timm.models.save_for_hf(model, folder, safe_serialization=True)
        settings = timm.data.resolve_model_data_config(model)
        return Reference(model, timm.data.create_transform(**settings))
    model, report = auto_model(case).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")

    def both_heads(x: torch.Tensor) -> torch.Tensor:
        """The logits of the head, then of the auxiliary head, which are not returned."""
        auxiliary = model.auxiliary_head(model.backbone(x).feature_maps)
        auxiliary = torch.nn.functional.interpolate(auxiliary, x.shape[2:], mode="bilinear")
        return torch.cat([model(x).logits, auxiliary], dim=1).permute(0, 2, 3, 1)

    def pooled_and_dense(x: torch.Tensor) -> torch.Tensor:
        output, leading = model(x), 1 + getattr(model.config, "num_register_tokens", 0)
        return torch.cat(
            [output.pooler_output, output.last_hidden_state[:, leading:].flatten(1)], 1
        )

    classify = both_heads if case.architecture == "upernet" else lambda x: model(x).logits
    return Reference(
        pooled_and_dense if case.bare else classify,
        lambda image: processor(image, return_tensors="pt").pixel_values[0],
    )


def compare(name: str, case: Case, classes: int, folder: Path) -> tuple[bool, dict[str, Any]]:
    """Prints the errors. Returns whether they are small, and a recording of the reference."""
    save_initial(case, classes, folder)
    weights = folder / "model.safetensors"
    layout = {key: list(tensor.shape) for key, tensor in load_file(weights).items()}
    save_file(random_tensors(layout), weights, {"format": "pt"})

    errors, outputs = [], []
    for size in case.sizes:
        # A new model for each size, because transformers' Swin remembers the last one.
        reference = load_and_save_again(case, folder)
        images = random_images(*size)
        with torch.no_grad():
            expected = reference.classify(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()
        actual = all_logits(*shiftjax.load(folder), images)
        errors.append(float(np.abs(actual - expected).max() / np.abs(expected).max()))
        outputs.append({"size": size, "logits": sampled(expected).tolist()})
        print(f"{name:36}{size[0]:4}×{size[1]:<4}{errors[-1]:10.1e}", flush=True)

    pixels = reference.preprocess(random_photo()).permute(1, 2, 0).numpy()
    errors.append(
        float(np.abs(shiftjax.metadata(folder).preprocessing(random_photo()) - pixels).max())
    )
    print(f"{name:36}{'pixels':>9}{errors[-1]:10.1e}", flush=True)
    recording = {
        "made_with": f"{case.package} {sys.modules[case.package].__version__}",
        "files": {
            path.name: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))
        },
        "outputs": outputs,
        "pixel_diagonal": np.diagonal(pixels)[:, :: len(pixels) // 8].tolist(),
        "layout": layout,
    }
    return all(error < TOLERANCE for error in errors), recording


def main() -> int:
    parser = argparse.ArgumentParser(description="Compares the baselines with their references.")
    parser.add_argument("--record", action="store_true", help="rewrite tests/recorded")
    parser.add_argument("names", nargs="*", help="the cases to run (default: all)")
    flags, cases = parser.parse_args(), SMALL | FULL_SIZE
    transformers.logging.disable_progress_bar()

    failed = []
    for name in flags.names or cases:
        with tempfile.TemporaryDirectory() as folder:
            matches, recording = compare(
                name,
                cases[name],
                5 if name in SMALL else 150 if "upernet" in name else 1000,
                Path(folder),
            )
        failed += [] if matches else [name]
        if flags.record and name in SMALL:
            lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in recording.items())
            (RECORDED / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Above {TOLERANCE}: {', '.join(failed) or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

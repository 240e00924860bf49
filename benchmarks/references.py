"""The same baselines in timm and transformers, where those are installed."""

import importlib.util
import time
from collections.abc import Callable
from typing import Any

import jax

from benchmarks.programs import LEARNING_RATE, Work
from benchmarks.timing import Contender

_TIMM = {
    "swin_t": ("swin_tiny_patch4_window7_224", 0.2),
    "swinv2_t": ("swinv2_tiny_window8_256", 0.2),
    "mvitv2_t": ("mvitv2_tiny", 0.1),
}
_TRANSFORMERS: dict[str, tuple[str, dict[str, Any]]] = {
    "swin_t": ("swin", {"drop_path_rate": 0.2}),
    "swinv2_t": ("swinv2", {"drop_path_rate": 0.2, "image_size": 256, "window_size": 8}),
    "cvt_13": ("cvt", {}),
}


def contenders(work: Work, *, train: bool, with_compile: bool) -> dict[str, Contender]:
    """Returns every reference for a baseline, eager and perhaps compiled."""
    if not importlib.util.find_spec("torch"):
        return {}
    import torch

    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        return {}
    if device == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, which is JAX's default
    found = {}
    for package, model in _models(work.name).items():
        model.to(device, memory_format=torch.channels_last).train(train)  # its faster layout
        found[package] = Contender(_runner(model, work, device))
        if with_compile:
            start = time.perf_counter()
            run = _runner(torch.compile(model), work, device)
            found[f"{package}, compiled"] = Contender(run, time.perf_counter() - start)
    return found


def _models(name: str) -> dict[str, Any]:
    models = {}
    if name in _TIMM and importlib.util.find_spec("timm"):
        import timm

        models["timm"] = timm.create_model(_TIMM[name][0], drop_path_rate=_TIMM[name][1])
    if name in _TRANSFORMERS and importlib.util.find_spec("transformers"):
        import transformers

        kind, options = _TRANSFORMERS[name]
        config = transformers.AutoConfig.for_model(kind, num_labels=1000, **options)
        models["transformers"] = transformers.AutoModelForImageClassification.from_config(config)
    return models


def _runner(model: Any, work: Work, device: str) -> Callable[[], None]:
    """Returns a function that infers or takes a step, after it has done so once."""
    import torch

    images = torch.from_numpy(work.images()).permute(0, 3, 1, 2).to(device)
    labels = torch.from_numpy(work.labels()).long().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    autocast = torch.autocast(device, torch.bfloat16, enabled=work.dtype == "bfloat16")

    def run() -> None:
        with torch.inference_mode(not model.training), autocast:
            output = model(images)
        if model.training:
            logits = getattr(output, "logits", output).float()
            torch.nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        if device == "cuda":
            torch.cuda.synchronize()

    run()
    return run

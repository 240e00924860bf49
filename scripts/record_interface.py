"""Prints what a release offers, for the test that later releases still offer it.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python scripts/record_interface.py > tests/recorded/NAME.txt
"""

import contextlib
import importlib
import inspect
import io
import re
from collections.abc import Callable, Iterator

import shiftjax
from shiftjax.cli import main
from shiftjax.training.config import default_config, flatten
from shiftjax.training.config_files import named_configs

PACKAGES = ("", ".layers", ".nnx", ".ops", ".testing", ".evaluation.plots", ".training")
# What the manual, the configs and the notebooks import beyond those packages' `__all__`.
OTHER_NAMES = {
    ".cli": ("main",),
    ".data.fashion_mnist": ("read_split",),
    ".data.segmentation.scenes": ("compose",),
    ".errors": ("Preempted", "UsageError", "check_integer", "unknown"),
    ".layers.policy": ("SWITCHES",),
    ".models.registry": ("ADAPTIVE_PREFIX", "backbone_of", "create_model", "list_models"),
    ".training.config": ("is_source",),
    ".training.config_files": ("load_config",),
    ".training.loop": ("train",),
}


def public_names() -> dict[str, object]:
    listed = {x: importlib.import_module(f"shiftjax{x}").__all__ for x in PACKAGES} | OTHER_NAMES
    return {
        f"shiftjax{module}.{name}": getattr(importlib.import_module(f"shiftjax{module}"), name)
        for module, names in listed.items()
        for name in names
    }


def interface() -> Iterator[str]:
    """Yields a line for each name, parameter, model, config, config key, command and flag."""
    for name, value in public_names().items():
        yield name
        if callable(value) and not (inspect.isclass(value) and issubclass(value, BaseException)):
            yield from (f"{name} takes {parameter}" for parameter in _parameters(value))
    yield from (f"model {name}" for name in shiftjax.list_models())
    yield from (f"config {name}" for name in named_configs())
    yield from (f"config.{key}={value!r}" for key, value in flatten(default_config()).items())
    for command in re.findall(r"^  (\w+)", _help(), re.M):
        flags = sorted(set(re.findall(r"--[a-z][\w-]+", _help(command))))
        yield from (f"shiftjax {command} {flag}" for flag in flags)


def _parameters(function: Callable[..., object]) -> Iterator[str]:
    for place, x in enumerate(inspect.signature(function).parameters.values()):
        is_plain = isinstance(x.default, int | float | str | None)
        yield (
            x.name
            + (f"={x.default!r}" if is_plain else "")
            + (f" at {place}" if x.kind is x.POSITIONAL_OR_KEYWORD else "")
        )


def _help(*command: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command, "--help"])
    return text.getvalue()


if __name__ == "__main__":
    print(*interface(), sep="\n")

"""Prints what a release offers, for the test that later releases still offer it.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python scripts/record_interface.py > tests/recorded/NAME.txt
"""

import contextlib
import functools
import importlib
import inspect
import io
import re
from collections.abc import Iterator, Mapping, Sequence

import shiftjax
from shiftjax.cli import main
from shiftjax.training.config import default_config, flatten
from shiftjax.training.config_files import named_configs

PACKAGES = ("", ".layers", ".nnx", ".ops", ".testing", ".evaluation.plots", ".training")
# The public names beyond those packages' `__all__`.
OTHER_NAMES = {
    "": ("predict",),
    ".cli": ("main",),
    ".data.fashion_mnist": ("read_split",),
    ".data.segmentation.scenes": ("compose",),
    ".errors": ("Preempted", "UsageError"),
    ".training.config": ("is_source",),
    ".training.config_files": ("load_config",),
    ".training.loop": ("train",),
}


def public_names() -> dict[str, object]:
    exported = {x: importlib.import_module(f"shiftjax{x}").__all__ for x in PACKAGES}
    return look_up(exported) | look_up(OTHER_NAMES)


def look_up(listed: Mapping[str, Sequence[str]]) -> dict[str, object]:
    return {
        f"shiftjax{module}.{name}": getattr(importlib.import_module(f"shiftjax{module}"), name)
        for module, names in listed.items()
        for name in names
    }


def parameters(value: object) -> list[inspect.Parameter]:
    """What a public name takes. A module, a constant or an exception takes nothing."""
    is_error = inspect.isclass(value) and issubclass(value, BaseException)
    if is_error or not callable(value):
        return []
    if inspect.isclass(value) and inspect.isfunction(value.__init__):
        value = functools.partial(value.__init__, None)  # NNX's metaclass hides the signature
    return list(inspect.signature(value).parameters.values())


def interface(names: Mapping[str, object], *, every_position: bool = False) -> Iterator[str]:
    """Yields a line for each name, parameter, model, config, config key, command and flag.

    Only a required parameter is promised its position, unless `every_position` is set.
    """
    for name, value in names.items():
        yield name
        for place, x in enumerate(parameters(value)):
            is_plain = isinstance(x.default, int | float | str | None)
            line = f"{name} takes {x.name}" + (f"={x.default!r}" if is_plain else "")
            yield line
            if x.kind is x.POSITIONAL_OR_KEYWORD and (every_position or x.default is x.empty):
                yield f"{line} at {place}"
    yield from (f"model {name}" for name in shiftjax.list_models())
    yield from (f"config {name}" for name in named_configs())
    yield from (f"config.{key}={value!r}" for key, value in flatten(default_config()).items())
    for command in re.findall(r"^  (\w+)", _help(), re.M):
        flags = sorted(set(re.findall(r"--[a-z][\w-]+", _help(command))))
        yield from (f"shiftjax {command} {flag}" for flag in flags)


def _help(*command: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command, "--help"])
    return text.getvalue()


if __name__ == "__main__":
    print(*interface(public_names()), sep="\n")

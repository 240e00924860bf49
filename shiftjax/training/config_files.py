"""Finding and running config files."""

import inspect
import itertools
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from shiftjax.errors import UsageError, unknown
from shiftjax.training.config import complete, flatten

DEFAULT = "fashion_mnist"


def named_configs() -> dict[str, Path]:
    """Returns the files of configs/, which a wheel holds inside the package."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load_config(spec: str = DEFAULT, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Returns the checked config of a file or a name, with some dotted keys overridden.

    Args:
        spec: The path of a file with a `get_config()`, or the name of a bundled config.
        overrides: Values by their dotted keys. A `get_config` with a parameter such as
            `model_name` is given that of `model.name`, so that it can choose a recipe to suit.

    Returns:
        A `ConfigDict` with every key. Its values can be changed, but no key can be added.

    Example:
        >>> load_config("fashion_mnist", {"model.name": "swin_micro"}).model.name
        'swin_micro'
    """
    path, overrides = _find(spec), dict(overrides or {})
    for length, other in itertools.permutations(("total_steps", "total_epochs")):
        if overrides.get(length) is not None:
            overrides.setdefault(other, None)
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        arguments = {key.replace(".", "_"): value for key, value in overrides.items()}
        wanted = arguments.keys() & inspect.signature(get_config).parameters
        config = get_config(**{name: arguments[name] for name in wanted})
        values = flatten(config)
    except UsageError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        if not lines and not isinstance(error, SyntaxError | OSError):
            raise UsageError(f"{path} needs a get_config() that returns a ConfigDict.") from error
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise UsageError(f"{path}{''.join(lines[-1:])}: {cause}") from error

    for key, value in overrides.items():
        if isinstance(config, ConfigDict) and key in values:
            # Set in place, so that values which the file derived from this one follow it.
            prefix, _, name = key.rpartition(".")
            with (section := config[prefix] if prefix else config).ignore_type():
                section[name] = value
    return complete(config, overrides)


def _find(spec: str) -> Path:
    path, named = Path(spec).expanduser(), named_configs()
    if path.is_file():
        return path
    if (name := spec.removesuffix(".py")) in named:
        return named[name]
    raise UsageError(f"{unknown('config', spec, named)} No file has that path either.")

"""The files of a checkpoint, in a folder or on the Hugging Face Hub. None is ever executed."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from shiftjax.errors import UsageError, one_line

CONFIG = "config.json"
WEIGHTS = "model.safetensors"

_SHARDS = "model.safetensors.index.json"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?")
_PICKLES = (
    "Pickled weights, such as pytorch_model.bin, can run code and are never opened: save them "
    "again as safetensors, with save_pretrained or timm.models.save_for_hf."
)
# What else a folder may hold in place of the weights.
_OTHER_FILES = {
    "adapter_config.json": "It holds a PEFT adapter. Load it with peft, and save "
    "model.merge_and_unload() with save_pretrained.",
    "pytorch_model.bin": _PICKLES,
    "flax_model.msgpack": "It holds Flax weights. Load them in transformers 4 with from_flax=True, "
    "and save them with save_pretrained.",
    "tf_model.h5": "It holds TensorFlow weights. Load them in transformers 4 with from_tf=True, "
    "and save them with save_pretrained.",
}


@dataclasses.dataclass(frozen=True)
class Files:
    """A checkpoint's folder, or its repository on the Hub."""

    location: str
    on_hub: bool

    @classmethod
    def at(cls, source: str | os.PathLike[str]) -> Self:
        """`owner/name` or `owner/name@revision` means the Hub, unless there is such a folder."""
        path = Path(source).expanduser()
        if isinstance(source, str) and _HUB_NAME.fullmatch(source) and not path.exists():
            return cls(source, on_hub=True)
        return cls(str(path), on_hub=False)

    def find(self, name: str) -> Path | None:
        """Returns the path of a file, downloaded if need be, or None if there is no such file."""
        if self.on_hub:
            return _download(self.location, name)
        path = Path(self.location, name)
        return path if path.is_file() else None

    def read_json(self, name: str) -> dict[str, Any] | None:
        """Returns the object in a JSON file, or None if there is no such file."""
        if (path := self.find(name)) is None:
            return None
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise UsageError(f"{path} is not valid JSON: {error}.") from None
        if not isinstance(stored, dict):
            raise UsageError(f"{path} must hold a JSON object.")
        return stored

    def read_tensors(self) -> dict[str, np.ndarray]:
        """Returns the tensors of the one safetensors file, or of all its shards."""
        tensors: dict[str, np.ndarray] = {}
        for path in self._weight_files():
            try:
                tensors |= safetensors.numpy.load_file(path)
            except safetensors.SafetensorError as error:
                raise UsageError(
                    f"{path} is truncated or damaged, so copy or download it again. "
                    f"Cause: {one_line(error)}"
                ) from None
            except (AttributeError, TypeError) as error:
                raise UsageError(f"{path} has an unsupported dtype: {one_line(error)}.") from None
        return tensors

    def other_layout(self) -> str | None:
        """Names a kind of checkpoint that is not read, with the way to convert it."""
        # From the Hub only the small file is fetched.
        names = [x for x in _OTHER_FILES if x.endswith(".json") or not self.on_hub]
        return next((_OTHER_FILES[name] for name in names if self.find(name)), None)

    def _weight_files(self) -> Iterator[Path]:
        if whole := self.find(WEIGHTS):
            yield whole
            return
        shards = (self.read_json(_SHARDS) or {}).get("weight_map")
        if not isinstance(shards, dict):
            if not self.on_hub and (other := next(Path(self.location).glob("*.safetensors"), None)):
                raise UsageError(f"{self.location} has no {WEIGHTS}. Rename {other.name} to that.")
            advice = self.other_layout() or _PICKLES
            if self.on_hub:
                repository = self.location.partition("@")[0]
                advice += f" If a pull request adds them, give {repository}@refs/pr/N."
            raise UsageError(f"{self.location} has no {WEIGHTS}. {advice}")
        for name in sorted(set(map(str, shards.values()))):
            if Path(name).name != name or (shard := self.find(name)) is None:
                raise UsageError(f"{self.location} lacks {name}, which {_SHARDS} lists.")
            yield shard


def _download(location: str, name: str) -> Path | None:
    import huggingface_hub as hub
    from huggingface_hub import errors

    repository, _, revision = location.partition("@")
    pinned: dict[str, Any] = {"revision": revision} if revision else {}
    verbosity = hub.logging.get_verbosity()
    hub.logging.set_verbosity_error()  # it would warn of each retry, ahead of the one line below
    try:
        return Path(hub.hf_hub_download(repository, name, library_name="shiftjax", **pinned))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        raise UsageError(f"{repository} has no branch, tag or commit {revision!r}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UsageError(
            f"{repository} is neither a folder nor a model on the Hugging Face Hub. "
            "For a private or gated one, log in with `hf auth login`."
        ) from None
    except Exception as error:  # those of the HTTP client, which varies by release, are no OSError
        cached = hub.try_to_load_from_cache(repository, name, **pinned)
        if cached is not None:  # the cache also remembers which files a repository does not have
            return Path(cached) if isinstance(cached, str) else None
        raise UsageError(
            f"{repository} is no folder, and its {name} is not cached and cannot be fetched from "
            f"the Hugging Face Hub. Cause: {one_line(error.__cause__ or error)}"
        ) from None
    finally:
        hub.logging.set_verbosity(verbosity)

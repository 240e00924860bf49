"""The checkpoints recorded from timm and transformers, written out again without them."""

import json
from pathlib import Path

from safetensors.numpy import save_file

from scripts.random_weights import random_tensors

RECORDINGS = {
    path.stem: json.loads(path.read_text())
    for path in sorted((Path(__file__).parents[1] / "recorded").glob("*.json"))
}


def write_checkpoint(name, folder, *, config=None, tensors=None):
    """Writes a recording's files, with changes to its config and tensors. None removes a tensor."""
    folder.mkdir(parents=True, exist_ok=True)
    for file, stored in RECORDINGS[name]["files"].items():
        changes = (config or {}) if file == "config.json" else {}
        (folder / file).write_text(json.dumps(stored | changes))
    drawn = random_tensors(RECORDINGS[name]["layout"]) | (tensors or {})
    save_file({key: x for key, x in drawn.items() if x is not None}, folder / "model.safetensors")
    return folder

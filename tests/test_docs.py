"""The manual and the demo, run as a reader would run them."""

import json
import re
import runpy
import shutil
from pathlib import Path

import pytest
from PIL import Image

import shiftjax
from shiftjax.training.config import complete, default_config, flatten

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_runs(code, request, tmp_path, monkeypatch):
    if "runs/fashion" in code:
        shutil.copytree(request.getfixturevalue("finished_run"), tmp_path / "runs/fashion")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    exec(code, names)
    if "get_config" in names:
        complete(names["get_config"]())


def test_table_of_config_keys_is_true():
    page = (ROOT / "docs/training.md").read_text("utf-8")
    documented = dict(re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", page, re.M))
    assert documented == {key: repr(value) for key, value in flatten(default_config()).items()}


def test_every_public_name_is_documented():
    page = (ROOT / "docs/library.md").read_text("utf-8")
    names = [*shiftjax.__all__, *shiftjax.layers.__all__, *shiftjax.ops.__all__]
    assert [
        name for name in names + shiftjax.list_models() if not re.search(rf"[`.]{name}\b", page)
    ] == []


def test_demo_prints_what_it_measured_and_draws(tiny_overrides, tmp_path, capsys):
    config = tmp_path / "tiny.py"
    config.write_text(
        "from shiftjax.training.config_files import load_config\n"
        f"get_config = lambda: load_config(overrides={tiny_overrides})\n"
    )
    runpy.run_path(str(ROOT / "examples/demo.py"))["run"](tmp_path, str(config))

    printed = capsys.readouterr().out
    for name in ("swin_micro", "a_swin_micro"):
        results = json.loads((tmp_path / name / "results.json").read_text())
        (row,) = re.findall(rf"^{name} +(.*)$", printed, re.M)
        keys = ("top1", "c_cons", "c_cons_without_anchor", "s_cons")
        assert row.split() == [f"{results[key]:.2f}" for key in keys]
    assert "nearly circular" in printed
    with Image.open(tmp_path / "shifts.png") as picture:
        assert len(picture.convert("RGB").getcolors(2**24)) > 100

"""The manual and the demo, run as a reader would run them."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import shiftjax
from scripts.random_weights import random_photo
from shiftjax.cli import main
from shiftjax.distributed import hosts
from shiftjax.evaluation import plots
from shiftjax.tasks.regression.data import simulations
from shiftjax.training import loop
from shiftjax.training.config import complete, default_config, flatten
from shiftjax.training.config_files import load_config
from tests.support.checkpoints import write_checkpoint
from tests.support.fields import TINY, waves

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}", marks=[pytest.mark.slow] * (page != PAGES[0]))
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]

SHELL = "".join(re.findall(r"```sh\n(.*?)```", "".join(x.read_text("utf-8") for x in PAGES), re.S))
COMMANDS = sorted(set(re.findall(r"^ *shiftjax (.*)", SHELL.replace("\\\n", ""), re.M)))


def run_example(code):
    names = {"__name__": "example"}
    exec(code, names)
    return names


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Works in a folder where small checkpoints stand in for those that the examples name."""
    monkeypatch.chdir(tmp_path)
    write_checkpoint("transformers_vit", tmp_path / "google/vit-base-patch16-224")
    write_checkpoint("transformers_cvt", tmp_path / "microsoft/cvt-13")
    write_checkpoint("transformers_swin", tmp_path / "microsoft/swin-tiny-patch4-window7-224")
    write_checkpoint("transformers_dinov2_bare", tmp_path / "facebook/dinov2-small")
    random_photo().save(tmp_path / "photo.jpg")


@pytest.mark.usefixtures("downloads")
@pytest.mark.parametrize("code", [x for x in EXAMPLES if "nnx" not in x.values[0]])
def test_example_runs(code):
    if get_config := run_example(code).get("get_config"):
        complete(get_config())


@pytest.mark.slow
@pytest.mark.usefixtures("downloads")
def test_nnx_example_trains_the_loaded_weights_and_statistics():
    (code,) = (x.values[0] for x in EXAMPLES if "nnx" in x.values[0])
    names = run_example(code)
    trained, loaded = names["model"].variables, shiftjax.load("microsoft/cvt-13", num_classes=4)[1]
    changes = jax.tree.map(lambda a, b: abs(a - b).max(), trained, loaded)
    assert 5e-5 < max(jax.tree.leaves(changes["params"])) < 2e-4  # one step of AdamW
    assert min(jax.tree.leaves(changes["batch_stats"])) > 1e-3


@pytest.mark.usefixtures("downloads")
@pytest.mark.parametrize(
    "command",
    [
        x if x.startswith(("train", "prepare")) else pytest.param(x, marks=pytest.mark.slow)
        for x in COMMANDS
    ],
)
def test_command_runs(command, finished_run, tmp_path, monkeypatch):
    """Training and preparing stop once their flags and configs have been checked."""
    if "--format=onnx" in command:
        pytest.importorskip("jax2onnx")  # .ci/onnx has it
    if command.split()[1] == "runs/turbulence":
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(simulations, "_solve", lambda _: waves(frames=4, channels=1))
        loop.train(load_config("fields", {**TINY, "total_steps": 1}), "runs/turbulence")
    for owner, name in [(loop, "train"), (hosts, "join"), (hosts, "join_cluster")]:
        monkeypatch.setattr(owner, name, lambda *_: {})
    monkeypatch.setattr("shiftjax.tasks.classification.data.prepare.prepare", lambda *_, **__: "")
    for run in ("fashion", "mine"):
        shutil.copytree(finished_run, tmp_path / "runs" / run)
    (tmp_path / "photos").mkdir()
    for name in ("cat.jpg", "dog.png", "photos/one.jpg"):
        random_photo().save(tmp_path / name)
    (tmp_path / "mine.py").write_text("from shiftjax.training import default_config as get_config")
    arguments = shlex.split(
        command.removesuffix("'") if "gs://" in command else command, comments=True
    )
    assert main(arguments) == 0


def test_links_lead_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
        return {"", *(re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles)}

    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def table_rows(page, heading):
    """The cells of each row of the first table under a heading."""
    section = (ROOT / page).read_text("utf-8").partition(f"# {heading}\n")[2]
    lines = re.search(r"(^\|.*\n)+", section, re.M)[0].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def prose(page):
    return " ".join((ROOT / page).read_text("utf-8").split())


def test_readme_has_the_manuals_results():
    rows = [x for x in table_rows("docs/micro-results.md", "CIFAR-10") if "four views" not in x[1]]
    means = [[cell.partition(" ±")[0] for cell in row[2:6]] for row in rows]
    assert [row[2:] for row in table_rows("README.md", "Figures")[-6:]] == means[:6]

    baseline, filtered, rolled, _, adaptive, _ = np.reshape([float(x[0]) for x in means], (4, 6)).T
    gaps, wider, gains = baseline - adaptive, filtered - adaptive, adaptive - rolled
    for page in ("README.md", "docs/micro-results.md"):
        assert f"{gaps.min():.1f} to {gaps.max():.1f} points" in prose(page)
        assert f"{gains.min():.1f} to {gains.max():.1f} points" in prose(page)
        assert f" {wider.min():.0f} to {wider.max():.1f} " in prose(page)


def test_readme_has_the_manuals_results_at_full_size():
    rows = [
        [x.partition(" (")[0] for x in row[1:5]]
        for row in table_rows("docs/results.md", "CIFAR-10")
    ]
    assert [row[2:] for row in table_rows("README.md", "Figures")[:3]] == [
        rows[i] for i in (0, 2, 6)
    ]


def test_readme_has_the_manuals_speeds():
    inference, training = (
        [100 * float(row[3].split()[0]) - 100 for row in table_rows("docs/speed.md", heading)]
        for heading in ("Inference", "Training")
    )
    for page in ("README.md", "docs/speed.md"):
        assert f"{min(inference):.0f} to {max(inference):.0f}%" in prose(page)
        assert f"at most {np.ceil(max(training)):.0f}%" in prose(page)


def test_readme_has_the_manuals_gains_of_the_crop_frame():
    swin, dinov2, vit = (x.split()[0] for x in table_rows("docs/frames.md", "Real shifts")[0][1:])
    gains = f"{swin} of its usual size for Swin-T, {dinov2} for DINOv2-S and {vit} for ViT-B/16"
    assert gains in prose("README.md")
    share = re.search(r"Identical outputs, up to 7 [^|]*\| ([\d.]+)%", prose("docs/frames.md"))[1]
    assert f"identical outputs on {float(share):.0f}% of pairs" in prose("README.md")


def test_readme_has_the_manuals_errors_on_turbulence():
    rows = table_rows("docs/fields.md", "Two simulated systems")
    ours, twin, unet, fno = (rows[i][2].split()[0] for i in (0, 1, 6, 7))
    claims = [f"error is {ours}%", f"have {twin}%", f"by {rows[1][3]}%", f"U-Net has {unet}%"]
    assert all(claim in prose("README.md") for claim in [*claims, f"operator {fno}%"])


def test_table_of_config_keys_is_true():
    page = "".join(
        (ROOT / f"docs/{x}.md").read_text("utf-8") for x in ("training", "segmentation", "fields")
    )
    page = re.sub(r"\| Option \| Default.*?\n\n", "", page, flags=re.S)
    documented = dict(re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", page, re.M))
    assert documented == {key: repr(value) for key, value in flatten(default_config()).items()}


def test_every_public_name_is_documented():
    page = (ROOT / "docs/library.md").read_text("utf-8")
    names = [*shiftjax.__all__, *shiftjax.layers.__all__, *shiftjax.ops.__all__]
    names += [*shiftjax.testing.__all__, *plots.__all__]
    names += [re.sub("_u(per)?net$", "", name) for name in shiftjax.list_models()]
    names += ["_upernet", "_unet"]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []


@pytest.mark.slow
def test_demo_prints_what_it_measured_and_draws(tiny_overrides, tmp_path, capsys):
    config = tmp_path / "tiny.py"
    config.write_text(
        "from shiftjax.training.config_files import load_config\n"
        f"get_config = lambda: load_config(overrides={tiny_overrides})\n"
    )
    runpy.run_path(str(ROOT / "examples/demo.py"))["run"](tmp_path, str(config))

    printed = capsys.readouterr().out
    for name, folder in {"Swin": "centred", "A-Swin": "adaptive"}.items():
        results = json.loads((tmp_path / folder / "results.json").read_text())
        ((top1, anywhere, *row),) = map(str.split, re.findall(rf"^{name} +(.*)$", printed, re.M))
        keys = ("top1", "c_cons", "c_cons_without_anchor", "s_cons")
        assert [top1, *row] == [f"{results[key]:.2f}" for key in keys]
        assert (anywhere == top1) == (folder == "adaptive")
    assert "nearly circular" in printed
    with Image.open(tmp_path / "shifts.png") as picture:
        assert len(picture.convert("RGB").getcolors(2**24)) > 100

"""`shiftjax evaluate`, on runs, checkpoints and folders."""

import json
import re

import pytest
from PIL import Image

from scripts.random_weights import random_photo
from shiftjax.cli import main
from shiftjax.data import fashion_mnist
from shiftjax.training.config_files import load_config
from shiftjax.training.loop import train
from tests.support.checkpoints import write_checkpoint


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, *flags):
        assert main(["evaluate", str(source), "--overwrite", "--worst_shift=1", *flags]) == 0
        return json.loads((tmp_path / "audit/audit.json").read_text())

    return run


def write_garments(folder, labels):
    images, truth = fashion_mnist.read_split("test")
    for label in labels:
        inside = folder / fashion_mnist.CLASS_NAMES[label].replace("/", "_")
        inside.mkdir(parents=True)
        for i, image in enumerate(images[truth == label][:6]):
            Image.fromarray(image).save(inside / f"{i}.png")


def test_run_gives_the_figures_of_its_own_results(finished_run, evaluate, capsys):
    audit, results = evaluate(finished_run), json.loads((finished_run / "results.json").read_text())
    keys = ("top1", "c_cons", "c_cons_without_anchor", "s_cons", "examples", "split", "max_shift")
    assert {key: audit[key] for key in keys} == {key: results[key] for key in keys}
    assert audit["circular_logit_change"] == 0 < audit["real_logit_change"]
    assert audit["worst_top1"] <= audit["top1"]
    assert f"{audit['s_cons']:.2f}" in capsys.readouterr().out
    assert evaluate(finished_run, "--no-adaptive")["circular_logit_change"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("frame", [None, "crop"])
def test_run_with_a_crop_margin_gives_the_figures_of_its_own_results(frame, tiny_config, evaluate):
    changes = {"data.crop_fraction": 0.7, "data.enlarge": True, "evaluation.max_shift": 4}
    results = train(
        tiny_config(changes | {"model.name": "swin_micro", "model.frame": frame}), "run"
    )
    audit, keys = evaluate("run"), ("top1", "c_cons", "c_cons_without_anchor", "s_cons")
    assert {key: audit[key] for key in keys} == {key: results[key] for key in keys}
    assert (audit["border"], audit["s_cons"] < 100) == ("more of the photo", True)


def test_errors_in_the_data_name_the_commands_own_flags(finished_run, tiny_flags, shell, tmp_path):
    write_garments(tmp_path / "all/train", [0, 1])
    data, output = tmp_path / "all", f"--output={tmp_path}"
    line = shell("evaluate", finished_run, f"--data={data}", "--split=tets", output, status=2)
    assert line.endswith("Check --split.\n")
    flags = *tiny_flags, f"--config.data.name={data}", "--config.data.eval_split=tets"
    assert "config.data.eval_split" in shell("train", f"--workdir={tmp_path}", *flags, status=2)


@pytest.mark.slow
@pytest.mark.parametrize("frame", [None, "crop"])
def test_segmenter_gives_the_figures_of_its_own_results(frame, tiny_overrides, evaluate, tmp_path):
    changes = {
        "total_steps": 2,
        "batch_size": 4,
        "data.eval_split": "test[:6]",
        "model.frame": frame,
    }
    changes["optimizer.learning_rate"] = 1e-6  # or it would call every pixel background
    changes["model.name"] = "swin_micro_upernet"
    results = train(load_config("segmentation", tiny_overrides | changes), tmp_path / "run")
    audit, keys = evaluate("run"), ("miou", "mascc", "mascc_without_anchor", "massc", "examples")
    assert {key: audit[key] for key in keys} == pytest.approx({key: results[key] for key in keys})
    assert audit["mascc"] < 100

    random_photo().save(tmp_path / "photo.jpg")
    assert "miou" not in evaluate("run", "--data=.")
    for kind in ("images", "masks"):
        (tmp_path / "pairs" / kind / "val").mkdir(parents=True)
        random_photo().save(tmp_path / "pairs" / kind / "val/one.png")
    unlabelled = evaluate("run", "--data=pairs", "--no-labels")
    assert [case["name"] for case in unlabelled["least_stable"]] == ["images/val/one.png"]


@pytest.mark.slow
def test_folder_is_taken_whole_and_its_classes_by_name(finished_run, evaluate, tmp_path):
    write_garments(tmp_path / "all", [0, 1, 9])
    write_garments(tmp_path / "split/train", [0, 1, 9])
    write_garments(tmp_path / "split/val", [1])
    audit = evaluate(finished_run, "--data=all", "--cases=18")
    assert (audit["examples"], audit["split"]) == (18, "all")
    truths = {case["name"].split("/")[-2]: case["truth"] for case in audit["least_stable"]}
    assert truths == {
        "T-shirt_top": "T-shirt/top",
        "Trouser": "Trouser",
        "Ankle boot": "Ankle boot",
    }
    in_split = evaluate(finished_run, "--data=split")
    assert in_split["examples"] == 6
    assert all(case["name"].startswith("val/Trouser/") for case in in_split["least_stable"])


def test_loose_photos_are_audited_without_accuracy_and_a_damaged_one_is_named(
    evaluate, tmp_path, capsys
):
    write_checkpoint("transformers_vit", tmp_path / "vit")
    (tmp_path / "photos").mkdir()
    for name in ("a.jpg", "b.png"):
        random_photo().save(tmp_path / "photos" / name)
    (tmp_path / "photos/c.jpg").write_bytes(b"no image")
    assert main(["evaluate", "vit", "--data=photos"]) == 2
    assert re.search("c.jpg.*--skip_unreadable", capsys.readouterr().err)

    audit = evaluate("vit", "--data=photos", "--skip_unreadable", "--crop_fraction=0.8")
    assert (audit["examples"], audit["border"]) == (2, "more of the photo")
    assert "top1" not in audit
    assert audit["remarks"][-1].startswith("c.jpg")
    assert {case["name"] for case in audit["least_stable"]} == {"a.jpg", "b.png"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give --data"),
        (["--data=./nowhere"], "There is no folder"),
        (["--data=.", "--examples=0"], "--examples"),
        (["--data=.", "--max_shift=100"], "too large"),
        (["--data=.", "--model.num_classes=3"], "trained head"),
        (["--data=.", "--output=taken"], "exists"),
        (["--data=.", "--compare"], "Add --frame=crop or --adaptive"),
        (["--data=.", "--shifts=blurred"], "jpeg"),
    ],
)
def test_mistake_gets_one_line(flags, message, evaluate, tmp_path, capsys):
    write_checkpoint("transformers_vit", tmp_path / "vit")
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/report.html").write_text("mine")
    assert main(["evaluate", "vit", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (tmp_path / "taken/report.html").read_text() == "mine"

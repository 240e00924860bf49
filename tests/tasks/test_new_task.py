"""A task that has one file and one line of registration goes through every command."""

import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import shiftjax
from shiftjax.tasks import TASKS
from tests.support.runs import as_flags, read_results, saved_steps, without_speed
from tests.tasks import toy

RUN = {"total_steps": 40, "checkpoint_every": 20, "optimizer.learning_rate": 0.02, "tolerance": 0.2}


def test_toy_task_trains_resumes_evaluates_predicts_and_exports(shell, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "brightness", toy.Brightness())
    monkeypatch.chdir(tmp_path)
    run, train = tmp_path / "run", ("train", f"--config={toy.__file__}", "--workdir=run")

    def weights(source):
        return jax.tree.map(np.ndarray.tolist, jax.device_get(shiftjax.load(source)[1]))

    shell(*train, *as_flags(RUN))
    results, trained = read_results(run), weights("run")
    shutil.rmtree(run / "steps/40")
    assert weights("run") != trained
    assert "tolerance was 0.2" in shell(*train, *as_flags(RUN | {"tolerance": 0.3}), status=2)
    shell(*train, *as_flags(RUN))
    assert (saved_steps(run), weights("run")) == ([20, 40], trained)
    assert without_speed(read_results(run)) == without_speed(results)

    def audit(*flags):
        assert "Close" in shell("evaluate", "run", "--overwrite", *flags)
        return json.loads((tmp_path / "audit/audit.json").read_text())

    own, strict = audit(), audit("--tolerance=1e-6")
    assert (own["tolerance"], own["model"]) == (0.2, "swin_micro")
    assert own["close"] == results["close"] > strict["close"] == 0
    assert toy.METRICS["close"].meaning in (tmp_path / "audit/report.html").read_text("utf-8")
    assert "this model is for brightness" in shell("evaluate", "run", "--cases=1", status=2)

    shell("export", "run", "export")
    Image.new("L", (8, 8), 153).save("grey.png")
    (answer,) = json.loads(shell("predict", "export", "grey.png", "--json"))
    model, variables = shiftjax.load("export")
    level = jax.jit(model.apply)(variables, np.full((1, 8, 8, 1), 0.6, np.float32))[0, 0]
    assert weights("export") == trained
    assert answer["level"] == pytest.approx(float(level), abs=1e-5)
    assert f"level: {answer['level']}" in shell("predict", "run", "grey.png")


def test_key_of_the_toy_task_is_refused_for_another(shell, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "brightness", toy.Brightness())
    line = shell("train", f"--workdir={tmp_path}", "--config.tolerance=0.2", status=2)
    assert "config.tolerance is for brightness" in line

"""Each class's accuracy, and what it is taken for."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import shiftjax
from shiftjax.evaluation.confusion import Confusion, cells
from tests.support.runs import read_results


def audit_of(answers, labels, names):
    """Audits a function that reads each answer off its image."""
    images = np.ones((len(answers), 8, 8, 1), np.float32) * np.reshape(answers, (-1, 1, 1, 1))

    def classify(x):
        return -jnp.abs(x[:, 4, 4] - jnp.arange(len(names))[None])

    return shiftjax.evaluate(classify, images, np.array(labels), class_names=names, worst_shift=0)


def test_rows_are_true_classes_and_equal_names_stay_apart(tmp_path):
    audit = audit_of([0, 1, 1, 1, 2], [0, 0, 0, 1, 1], ["<cat>", "crane", "crane"])
    audit.save(tmp_path)
    found = json.loads((tmp_path / "audit.json").read_text())
    assert found["confusion"] == {
        "<cat>": {"<cat>": 1, "crane (1)": 2},
        "crane (1)": {"crane (1)": 1, "crane (2)": 1},
    }
    assert found["class_accuracy"] == pytest.approx({"<cat>": 100 / 3, "crane (1)": 50})
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ">66.7</td>" in page
    assert "<cat>" not in page


def test_report_of_many_classes_lists_the_least_accurate(tmp_path):
    audit_of([*range(29), 3], range(30), [f"class {i}" for i in range(30)]).save(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert '<td>class 29</td><td class="number">0.0</td><td>class 3</td>' in page


def test_ignored_pixels_are_not_counted():
    (confusion := Confusion(None)).add(cells([[0, -1], [1, 1]], [[0, 1], [0, 0]], 2))
    assert confusion.to_json()["confusion"] == {"0": {"0": 1}, "1": {"0": 2}}


def test_runs_matrix_adds_up_to_its_accuracy(finished_run):
    results = read_results(finished_run)
    rows = results["confusion"].items()
    assert sum(n for _, row in rows for n in row.values()) == results["examples"]
    assert 2 * sum(row.get(name, 0) for name, row in rows) == pytest.approx(results["top1"])

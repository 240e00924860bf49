"""The order of the package's folders, and what each may know."""

import ast
import graphlib
import re

import pytest

from shiftjax.errors import UsageError
from shiftjax.tasks import TASKS, settings_of, task_named
from shiftjax.tasks.experiment import Experiment
from shiftjax.training.config import default_config, flatten
from tests.support.runs import ROOT

# Each may import only from those before it.
ORDER = [
    *("limits", "errors", "log", "settings", "writing", "images", "ops", "layers", "frames"),
    *("preprocessing", "models", "testing", "weights", "nnx", "distributed", "data", "inference"),
    *("evaluation", "tasks", "training", "cli"),
]
TASKS_ORDER = [
    *("base", "shared", "experiment", "images", "classification", "segmentation", "regression"),
    *("evaluate", "__init__"),
]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in (ROOT / "shiftjax").rglob("*.py")
}


def imported(node):
    """Yields the package's modules that are imported anywhere below a node."""
    if isinstance(node, ast.ImportFrom):
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from {x if x in SOURCES else node.module for x in names} & SOURCES.keys()
    elif isinstance(node, ast.Import):
        yield from {alias.name for alias in node.names} & SOURCES.keys()
    else:
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


IMPORTS = {name: set(imported(tree)) for name, tree in SOURCES.items() if name != "shiftjax"}


def test_folders_import_only_from_earlier_ones_and_no_modules_form_a_circle():
    def rank(module):
        return ORDER.index(module.split(".")[1])

    assert "shiftjax.training.loop" in IMPORTS["shiftjax.cli.train"]  # inside a function
    assert [(a, b) for a, others in IMPORTS.items() for b in others if rank(b) > rank(a)] == []
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_parts_of_tasks_import_only_from_earlier_ones():
    def rank(module):
        return TASKS_ORDER.index(f"{module}.__init__".split(".")[2])

    inside = {name for name in IMPORTS if name.split(".")[1] == "tasks"}
    against = [(a, b) for a in inside for b in IMPORTS[a] & inside if rank(b) > rank(a)]
    assert against == [("shiftjax.tasks.base", "shiftjax.tasks.experiment")]  # to name a type


def test_data_names_no_config_key():
    keys = "|".join(re.escape(key) for key in flatten(default_config()) if "." in key)
    texts = [
        node.value
        for name, tree in SOURCES.items()
        if re.match(r"shiftjax(\.tasks\.\w+)?\.data\.", name)
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert any("`ignore_label`" in text for text in texts)
    assert [text for text in texts if re.search(keys, text)] == []


@pytest.mark.parametrize("task", TASKS.values(), ids=list(TASKS))
def test_task_brings_all_its_parts(task):
    assert issubclass(task.experiment(), Experiment)
    assert task.score in task.metrics


def test_only_the_commands_print_or_know_of_flags():
    def faults(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id in ("print", "argparse"):
                yield node.id
            # A message may quote a whole command.
            elif isinstance(node, ast.Constant) and isinstance(text := node.value, str):
                yield from re.findall(r"(?<![\w-])--[a-z]+", text) * ("shiftjax " not in text)

    found = {name: own for name, tree in SOURCES.items() if (own := list(faults(tree)))}
    assert {"print", "argparse", "--workdir"} <= set(found["shiftjax.cli.train"])
    assert {name: x for name, x in found.items() if not name.startswith("shiftjax.cli")} == {}


def test_task_that_is_not_in_the_table_raises():
    with pytest.raises(UsageError, match="Unknown task 'detection'"):
        task_named("detection")


def test_key_of_several_tasks_has_one_default():
    defaults = flatten(default_config())
    keys = [(x.key, x.default) for t in TASKS.values() for x in settings_of("train", t).values()]
    assert [key for key, default in keys if defaults[key] != default] == []

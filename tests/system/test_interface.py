"""What programs may rely on, and the reference that describes it.

`recorded/interface_1.txt` comes from commit a09227c. It pins the positions of those arguments that
the released manual gives by position.
"""

import inspect
import re
import subprocess
import sys

import flax.linen as nn
import pytest

from scripts.record_interface import interface, look_up, parameters, public_names
from tests.support.runs import ROOT

PUBLIC = public_names()
# An earlier manual named these. They keep working, and the reference leaves them out.
RETIRED = {
    ".errors": ("check_integer", "unknown"),
    ".layers.policy": ("SWITCHES",),
    ".models.registry": ("ADAPTIVE_PREFIX", "backbone_of", "create_model", "list_models"),
}


def test_every_released_name_parameter_key_and_flag_is_still_offered():
    released = (ROOT / "tests/recorded/interface_1.txt").read_text("utf-8").splitlines()
    assert "shiftjax.load takes source at 0" in released
    assert set(released) - set(interface(PUBLIC | look_up(RETIRED), every_position=True)) == set()


def test_reference_renders_the_public_names_and_no_others():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
    rendered = re.findall(r"^::: (\S+)", pages, re.M)
    assert sorted(rendered) == sorted({*PUBLIC, "shiftjax.nnx"})


def section(docstring, headings):
    """The indented text under these headings of a docstring in Google's style."""
    pattern = rf"^(?:{headings}):\n((?:(?: .*)?\n)*)"
    return "".join(re.findall(pattern, inspect.cleandoc(docstring or "") + "\n", re.M))


def undescribed_arguments(value):
    docstrings = [value.__doc__]
    if inspect.isclass(value):  # it may inherit its arguments, and the text on them
        ours = [x for x in value.__mro__ if x.__module__.startswith("shiftjax")]
        docstrings += [text for x in ours for text in (x.__doc__, x.__init__.__doc__)]
    entries = "".join(section(text, "Args|Attributes") for text in docstrings)
    described = set(re.findall(r"^    \**(\w+): \S", entries, re.M))
    if inspect.isclass(value) and issubclass(value, nn.Module):
        described |= {"parent", "name"}  # linen gives them to every module
    return [x.name for x in parameters(value) if x.name not in described]


@pytest.mark.parametrize("name", [x for x in PUBLIC if not inspect.ismodule(PUBLIC[x])])
def test_docstring_describes_every_argument_and_has_an_example(name):
    assert undescribed_arguments(PUBLIC[name]) == []
    assert ">>> " in section(PUBLIC[name].__doc__, "Examples?")


def test_argument_that_is_only_mentioned_is_not_described():
    def function(x, size, *rest):
        """Cuts x to its size: one number.

        Args:
            x: The maps, of any
                size: or shape.
            *rest: The others.

        Returns:
            size: The new one.
        """

    assert undescribed_arguments(function) == ["size"]


def test_ops_and_layers_load_only_what_they_need():
    """Each is imported after the libraries that it needs, and must add no other."""
    script = """if True:
        import sys

        def loaded():
            names = (x.split(".") for x in sys.modules if not x.startswith("_"))
            return {".".join(x[:2]) if x[0] == "shiftjax" else x[0] for x in names}

        for needed, ours in [("einops, jax, jaxtyping", "ops"), ("flax.linen", "layers")]:
            exec(f"import {needed}")
            before = loaded() | sys.stdlib_module_names
            exec(f"import shiftjax.{ours}")
            print(*sorted(loaded() - before))

        from shiftjax import *
        print("xarray" in sys.modules)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    expected = ["shiftjax shiftjax.errors shiftjax.ops", "shiftjax.layers", "False"]
    assert printed.splitlines() == expected

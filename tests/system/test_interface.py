"""What programs may rely on. `recorded/interface_1.txt` comes from commit a09227c."""

import re

from scripts.record_interface import interface, public_names
from tests.support.runs import ROOT


def test_every_released_name_parameter_key_and_flag_is_still_offered():
    released = (ROOT / "tests/recorded/interface_1.txt").read_text("utf-8").splitlines()
    assert "shiftjax.load takes source at 0" in released
    assert set(released) - set(interface()) == set()


def test_every_public_name_is_in_the_reference():
    page = (ROOT / "docs/library.md").read_text("utf-8")
    places = (name.rpartition(".") for name in public_names())
    assert [
        module + dot + name
        for module, dot, name in places
        if f"`{module}" not in page or not re.search(rf"`({module}\.)?{name}[`(]", page)
    ] == []

"""What the flags take, which may be more than a config can hold."""

import pytest

from shiftjax.cli.model_flags import SourceParser
from shiftjax.errors import UsageError


def parsed(flag, text):
    flags, _ = SourceParser("evaluate", "", "").parse_with_options(["run", f"--{flag}={text}"])
    return getattr(flags, flag)


@pytest.mark.parametrize(
    ("flag", "read", "texts"),
    [
        ("fill_value", float, ["nan", "-inf", "-1.7976931348623157e308", "-9999"]),
        ("crop_fraction", float, ["1", ".875"]),
        ("seed", int, ["007", "+3", "4294967295"]),
        ("steps", int, ["010", "1000000"]),
        ("first_label", int, ["-1"]),
        ("split", str, ["", "2024", "none"]),
        ("accept", str, ["units,grid", "none"]),
    ],
)
def test_flag_is_read_as_its_type_reads_it(flag, read, texts):
    assert [repr(parsed(flag, x)) for x in texts] == [repr(read(x)) for x in texts]


@pytest.mark.parametrize(
    "given", ["seed=-1", "seed=1.0", "steps=0", "fill_value=x", "ignore_label=none", "colours=0"]
)
def test_flag_of_another_kind_is_refused(given):
    flag, text = given.split("=")
    with pytest.raises(UsageError, match=f"--{flag} must be .*, got {text}"):
        parsed(flag, text)


def test_help_calls_none_the_default_only_where_it_is():
    text = " ".join(SourceParser("evaluate", "", "").format_help().split())
    assert "The default means UTF-8" in text
    assert "ignores nothing" not in text

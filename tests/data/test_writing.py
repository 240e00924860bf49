"""The writer of results, and how listings keep them out of the data."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
from etils import epath
from PIL import Image

from shiftjax import writing
from shiftjax.data.listing import list_tree
from shiftjax.errors import UsageError
from tests.support.disks import files_of_at_most


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(*names, text="ours", overwrite=True):
    with writing.whole(*map(Path, names), overwrite=overwrite) as drafts:
        for draft in drafts:
            draft.write_text(text)


def put(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("a user's")


def contents():
    return {x.name: x.read_text() for x in Path().iterdir() if writing.MARK not in x.name}


def listed(root, **options):
    return {folder: sorted(names) for folder, names in list_tree(str(root), **options).items()}


def test_full_disk_gets_one_line_and_leaves_the_old_files():
    write("a.json", "b.png", text="old")

    def again():
        with writing.whole(Path("a.json"), Path("b.png"), overwrite=True) as (text, picture):
            text.write_text("new")
            Image.fromarray(np.random.default_rng(0).integers(256, size=(99, 99), dtype="u1")).save(
                picture
            )

    with (
        pytest.raises(OSError, match=r"^Cannot write a.json and b.png: File too large.$"),
        files_of_at_most(5000),
    ):
        again()
    assert contents() == {"a.json": "old", "b.png": "old"}


@pytest.mark.parametrize("error", [RuntimeError("other"), PermissionError(errno.EACCES, "other")])
def test_other_failures_are_not_blamed_on_the_disk(error):
    with pytest.raises(type(error), match="other"), writing.whole(Path("a"), overwrite=False):
        raise error
    assert contents() == {}


@pytest.mark.parametrize("failing", range(5))
def test_move_that_fails_is_undone(failing, monkeypatch):
    write("a", "c", text="old")
    replace, calls = Path.replace, iter(range(99))

    def unreliable(source, target):
        if next(calls) == failing:
            raise OSError(errno.EDQUOT, "")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", unreliable)
    with pytest.raises(OSError, match="quota"):
        write("a", "b", "c", text="new")
    assert contents() == {"a": "old", "c": "old"}


def test_file_that_came_meanwhile_and_a_folder_are_kept():
    put("a", "b/inside")
    with pytest.raises(UsageError, match="a exists"):
        write("a", overwrite=False)
    with pytest.raises(UsageError, match="b is a folder"):
        write("a", "b")
    assert Path("a").read_text() == Path("b/inside").read_text() == "a user's"


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(("output", "read"), [("link", "d/a"), ("d/a", "link"), ("e/a", "d/a")])
def test_input_is_known_through_any_link(output, read, link):
    put("d/a", "other")
    link("d/a", "link")
    Path("e").symlink_to("d")
    writing.check([Path(output)], overwrite=True, inputs=["other", "absent"])
    with pytest.raises(UsageError, match="is an input"):
        writing.check([Path("new"), Path(output)], overwrite=True, inputs=["other", read])


def test_place_that_takes_no_files_is_refused_before_the_work():
    put("file")
    with pytest.raises(OSError, match="Cannot write to"):
        writing.check([Path("file/deep/a")], overwrite=True)
    with pytest.raises(UsageError, match="on a disk"):
        writing.on_disk("gs://bucket/out")


def test_written_files_and_their_folders_are_left_out_and_reported_once(folder, capsys):
    put("cats/a.png")
    Path("empty").mkdir()
    write("cats/a_mask.png", "cats/é \n%41\udce9.png")
    write("out/deep/b_mask.png")
    assert listed(folder) == listed(folder) == {"": [], "cats": ["a.png"], "empty": []}
    (line,) = capsys.readouterr().err.splitlines()
    assert "3 file(s)" in line
    assert "cats/a_mask.png" in line


def test_what_is_named_is_read(folder):
    put("a.png")
    write("out/deep/a_mask.png", "out/deep/a_overlay.png")
    assert listed(folder / "out") == {"": [], "deep": ["a_mask.png", "a_overlay.png"]}
    tree = listed(folder, named=lambda path: path == "out/deep/a_mask.png")
    assert tree == {"": ["a.png"], "out": [], "out/deep": ["a_mask.png"]}


def test_users_later_file_of_the_same_name_is_read(folder):
    write("out/a.png", "out/b.png")
    put("out/a.png")
    assert listed(folder) == {"": [], "out": ["a.png"]}


def test_runs_are_left_out_on_a_disk_and_in_a_bucket(folder, bucket):
    put("steps/1/a.png", "logs/b.png", "runs/new/logs/events", "runs/new/loss.png")
    put("old/steps/20/description/metadata", "old/best/steps/10/description/metadata", "old/x.png")
    write("logs/b_mask.png")
    writing.mark_folder(epath.Path("runs/new"))
    assert listed(folder) == {"": [], "steps": [], "steps/1": ["a.png"], "logs": ["b.png"]}
    assert listed(folder / "runs/new") == {"": ["loss.png"], "logs": ["events"]}
    bucket.upload(folder, "set")
    assert listed(f"{bucket.url}/set") == {"": [], "steps/1": ["a.png"], "logs": ["b.png"]}

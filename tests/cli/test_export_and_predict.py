"""`shiftjax export` and `shiftjax predict`."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from PIL import Image

import shiftjax
from scripts.random_weights import random_photo
from shiftjax.cli import main
from shiftjax.errors import UsageError
from shiftjax.models.registry import option_names
from shiftjax.weights.exports import write_export
from shiftjax.weights.loading import open_saved
from tests.support.checkpoints import write_checkpoint


@pytest.fixture
def vit(tmp_path):
    labels = dict(enumerate(["ant", "bee", "crane", "crane", "émeu"]))
    return write_checkpoint("transformers_vit", tmp_path / "vit", config={"id2label": labels})


@pytest.fixture
def photo(tmp_path):
    random_photo().save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run", "transformers_cvt", "timm_swinv2"])
def test_export_needs_nothing_else(name, shell, tmp_path, request):
    if name == "run":
        source = shutil.copytree(request.getfixturevalue("finished_run"), tmp_path / "source")
    else:
        source = write_checkpoint(name, tmp_path / "source")
    (model, variables), metadata = shiftjax.load(source), shiftjax.metadata(source)
    shell("export", source, tmp_path / "new/export")
    shutil.rmtree(source)

    export = (tmp_path / "new/export").rename(tmp_path / "moved")
    assert sorted(path.name for path in export.glob("[!.]*")) == [
        "config.json",
        "model.safetensors",
        *["training_digests.json.gz"] * (name == "run"),
    ]
    assert (shiftjax.load(export)[0], shiftjax.metadata(export)) == (model, metadata)
    chex.assert_trees_all_equal(shiftjax.load(export)[1], variables)
    stored = json.loads((export / "config.json").read_text())
    assert stored["format_version"] == 1
    assert set(stored["options"]) == set(option_names(stored["name"]))


@pytest.mark.slow
def test_export_keeps_its_options(shell, tmp_path):
    source, export = write_checkpoint("transformers_swin", tmp_path / "source"), tmp_path / "export"
    flags = ["--adaptive", "--model.window", "6", "--model.image_size=48", "--model.num_classes=2"]
    assert "a_swin_t" in shell("export", source, export, *flags)
    model, variables = shiftjax.load(source, adaptive=True, window=6, num_classes=2)
    assert shiftjax.load(export)[0] == model
    chex.assert_trees_all_equal(shiftjax.load(export)[1], variables)
    metadata = shiftjax.metadata(export)
    assert (metadata.class_names, metadata.preprocessing.image_size) == (("0", "1"), 48)


@pytest.mark.slow
def test_export_opens_on_three_devices(shell, vit, tmp_path):
    shell("export", vit, tmp_path / "export")
    program = """
import sys, jax, numpy as np, shiftjax
model, variables = shiftjax.load(sys.argv[1])
mesh = jax.make_mesh((3,), ("data",), axis_types=(jax.sharding.AxisType.Auto,))
images = jax.device_put(np.ones((3, 32, 32, 3), np.float32), jax.NamedSharding(mesh, jax.P("data")))
print(jax.jit(model.apply)(variables, images).tolist())
"""
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "export"], env=environment
    )
    model, variables = shiftjax.load(vit)
    expected = jax.jit(model.apply)(variables, np.ones((3, 32, 32, 3), np.float32))
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-5)


def test_export_overwrites_nothing_and_leaves_nothing_when_it_fails(shell, vit, tmp_path):
    before = {path: path.read_bytes() for path in vit.iterdir()}
    assert "is in use" in shell("export", vit, vit, status=2)
    assert {path: path.read_bytes() for path in vit.iterdir()} == before
    assert "do not fit" in shell("export", vit, tmp_path / "export", "--model.width=8", status=2)
    assert not (tmp_path / "export").exists()


def test_export_takes_extra_files(vit, tmp_path):
    write_export(tmp_path / "export", open_saved(vit), {"record.gz": b"seen"})
    assert (tmp_path / "export/record.gz").read_bytes() == b"seen"
    assert shiftjax.metadata(tmp_path / "export") == shiftjax.metadata(vit)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_standard_output_gets_one_line(vit, tmp_path):
    program = "import sys, shiftjax.cli; sys.exit(shiftjax.cli.main())"
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-c", program, "export", vit, tmp_path / "export"],
            stdout=full,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONUNBUFFERED": ""},
            check=False,
        )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, b"No space left" in line) == (1, True)


def test_export_of_a_newer_format_is_refused(shell, vit, tmp_path):
    shell("export", vit, tmp_path / "export")
    path = tmp_path / "export/config.json"
    path.write_text(
        path.read_text("utf-8").replace('"format_version": 1', '"format_version": 2'), "utf-8"
    )
    with pytest.raises(UsageError, match=r"format version 2.*Upgrade"):
        shiftjax.load(path.parent)


def test_predictions_are_the_models(shell, vit, tmp_path):
    paths = [tmp_path / f"{angle}.png" for angle in range(0, 90, 10)]  # more than one batch
    for path in paths:
        random_photo().rotate(int(path.stem)).save(path)
    answers = json.loads(
        shell("predict", vit, *paths[:4], "--json", *paths[4:], "--top=9", "--adaptive")
    )

    (model, variables), metadata = shiftjax.load(vit, adaptive=True), shiftjax.metadata(vit)
    images = np.stack([metadata.preprocessing(Image.open(path)) for path in paths])
    expected = np.asarray(jax.nn.softmax(jax.jit(model.apply)(variables, images)))
    assert [answer["image"] for answer in answers] == list(map(str, paths))
    for answer, shares in zip(answers, expected, strict=True):
        assert answer["classes"] == [
            {
                "index": i,
                "name": metadata.class_names[i],
                "probability": pytest.approx(shares[i], abs=1e-5),
            }
            for i in np.argsort(-shares)
        ]

    first, second = answers[0]["classes"][:2]
    assert shell("predict", vit, paths[0], "--top=2", "--adaptive").split() == [
        str(paths[0]),
        *(f"{first['probability']:.1%}", first["name"]),
        *(f"{second['probability']:.1%}", second["name"]),
    ]


def test_photos_as_cameras_and_editors_save_them(shell, vit, photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # the sensor lay on its side
    random_photo().transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    random_photo().convert("RGBA").save(tmp_path / "alpha.png")
    for mode, name in [("CMYK", "print.jpg"), ("L", "grey.jpg"), ("P", "palette.gif")]:
        random_photo().convert(mode).save(tmp_path / name)
    names = ["turned.png", "alpha.png", "print.jpg", "grey.jpg", "palette.gif"]

    answers = json.loads(shell("predict", vit, photo, *(tmp_path / x for x in names), "--json"))
    plain, turned, alpha, *others = (x["classes"][0]["probability"] for x in answers)
    assert [turned, alpha] == pytest.approx([plain, plain], abs=1e-6)
    assert len({plain, *others}) == 4


def test_sixteen_bits_are_read_as_eight(shell, vit, tmp_path):
    grey = np.asarray(random_photo().convert("L"))
    paths = [tmp_path / name for name in ("8.png", "16.png", "16.pgm")]
    for path, pixels in zip(paths, [grey, *[257 * grey.astype(np.uint16)] * 2], strict=True):
        Image.fromarray(pixels).save(path)
    first, *others = (
        x["classes"][0]["probability"] for x in json.loads(shell("predict", vit, *paths, "--json"))
    )
    assert others == pytest.approx([first, first], abs=1e-6)


def test_other_problems_get_no_softmax(shell, photo, tmp_path):
    def export(problem):
        write_checkpoint("transformers_vit", tmp_path / "vit", config={"problem_type": problem})
        shell("export", tmp_path / "vit", tmp_path / problem)
        return tmp_path / problem

    source = export("multi_label_classification")
    (answer,) = json.loads(shell("predict", source, photo, "--json"))
    model, variables = shiftjax.load(source)
    logits = jax.jit(model.apply)(
        variables, shiftjax.metadata(source).preprocessing(random_photo())[None]
    )
    assert answer["classes"][0]["probability"] == pytest.approx(
        float(jax.nn.sigmoid(logits.max())), abs=1e-5
    )
    assert "is for regression" in shell("predict", export("regression"), photo, status=2)


def test_names_are_printed_in_any_encoding(vit, photo, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "ascii"))
    assert main(["predict", str(vit), str(photo)]) == 0
    assert rb"\xe9meu" in printed.getvalue()


def test_mistakes_get_one_line(shell, vit, photo, tmp_path):
    (tmp_path / "cut.png").write_bytes(photo.read_bytes()[:500])
    random_photo().convert("F").save(tmp_path / "floats.tiff")
    for arguments, message in [
        ([], "required: INPUT"),
        ([photo, tmp_path / "absent.jpg"], "absent.jpg: No such file"),
        ([vit / "config.json"], "config.json is not an image"),
        ([tmp_path / "cut.png"], "cut.png: image file is truncated"),
        ([vit], "Found no images in"),
        ([photo, "--jsn"], "Did you mean '--json'"),
        ([photo, "--top=0"], "--top must be an integer of at least 1"),
        ([photo, "--model.dtpye=bfloat16"], "Did you mean 'dtype'"),
        ([photo, "--model.num_classes=3"], "would replace the trained head"),
        ([tmp_path / "floats.tiff"], "floats.tiff: Expected pixels of 8 or 16 bits"),
    ]:
        assert message in shell("predict", vit, *arguments, status=2)

"""A segmenter's record of what its labels mean, and other masks read through it."""

import dataclasses
import json

import numpy as np
import pytest

from shiftjax import writing
from shiftjax.errors import UsageError
from shiftjax.tasks.base import Subject
from shiftjax.tasks.segmentation import audit as segmentation
from shiftjax.tasks.segmentation.data import sources
from shiftjax.tasks.segmentation.data.labels import IGNORED, Labelling
from shiftjax.training.checkpoints import identity
from shiftjax.training.config_files import load_config
from shiftjax.training.experiment import create_experiment
from shiftjax.weights.description import Description, Metadata, Saved
from shiftjax.weights.migrations import upgrade
from tests.support.folders import COLOURS, save, write_folder
from tests.support.runs import evaluate_settings
from tests.tasks.segmentation.test_mask_layouts import MASKS, write
from tests.tasks.segmentation.test_masks import TABLE, classes, opened, refusal, with_palette

SKIP = IGNORED
PLAIN = "images/{split}/{i}.png", "masks/{split}/{i}.png"
CITYSCAPES = "leftImg8bit/{split}/{i}_leftImg8bit.png", "gtFine/{split}/{i}_gtFine_labelIds.png"
TRAIN_IDS = CITYSCAPES[0], CITYSCAPES[1].replace("Ids", "TrainIds")


def as_labels(*labels):
    return lambda x: np.uint8(labels)[x]


def renumbered(x):
    return with_palette(2 - x, COLOURS[::-1])


def trained(root, encode, paths=PLAIN, **labelling):
    write(root, *paths, encode)
    source = opened(root, **labelling)[0]
    return Metadata(source.class_names, None, labels=source.labels)


def read_by(model, root, **flags):
    labelling = Labelling(num_classes=len(model.class_names), given=flags, **flags)
    return classes(sources.open_sources(str(root), ["val"], None, labelling, model)[0])


@pytest.mark.parametrize(
    ("before", "labelling", "after", "expected"),
    [
        (as_labels(0, 1, 11), {"ignore_label": 11}, as_labels(1, 11, 255), (1, SKIP, SKIP)),
        (as_labels(1, 2, 3), {"first_label": 1}, as_labels(1, 1, 2), (0, 0, 1)),
        (as_labels(0, 255, 255), {}, as_labels(0, 1, 0), (0, 1, 0)),
        (as_labels(0, 1, 1), {}, as_labels(0, 255, 0), (0, 1, 0)),
        (lambda x: COLOURS[x], {"colours": TABLE}, renumbered, (0, 1, 2)),
        (with_palette, {}, renumbered, (0, 1, 2)),
        (with_palette, {}, lambda x: COLOURS[x], (0, 1, 2)),
        (with_palette, {}, lambda x: with_palette(0 * x), (0, 0, 0)),
        (
            as_labels(0, 1, 99),
            {},
            lambda x: with_palette(x % 2, np.uint8([0] * 3 + [99] * 3)),
            (0, 99, 0),
        ),
    ],
)
def test_other_masks_are_read_as_the_model_s_were(tmp_path, before, labelling, after, expected):
    model = trained(tmp_path / "own", before, **labelling)
    write(tmp_path / "other", *PLAIN, after)
    np.testing.assert_array_equal(read_by(model, tmp_path / "other"), np.array(expected)[MASKS[2:]])


@pytest.mark.parametrize(
    ("before", "labelling", "after", "flags", "expected"),
    [
        (as_labels(1, 2, 3), {"first_label": 1}, as_labels(0, 1, 2), {"first_label": 0}, (0, 1, 2)),
        (as_labels(0, 1, 2), {}, as_labels(0, 1, 9), {"ignore_label": 9}, (0, 1, SKIP)),
        (as_labels(0, 1, 255), {}, as_labels(0, 0, 255), {"ignore_label": 255}, (0, 0, SKIP)),
        (as_labels(0, 1, 2), {}, as_labels(0, 0, 255), {"ignore_label": 255}, (0, 0, SKIP)),
        (as_labels(0, 0, 255), {}, as_labels(0, 1, 255), {"first_label": 0}, (0, 1, SKIP)),
        (
            lambda x: COLOURS[x],
            {"colours": TABLE},
            as_labels(0, 1, 2),
            {"first_label": 0},
            (0, 1, 2),
        ),
        (
            with_palette,
            {},
            lambda x: with_palette(x, COLOURS + 1),
            {"index_is_label": True},
            (0, 1, 2),
        ),
    ],
)
def test_doubt_is_refused_naming_what_settles_it(
    tmp_path, before, labelling, after, flags, expected
):
    model = trained(tmp_path / "own", before, **labelling)
    write(other := tmp_path / "other", *PLAIN, after)
    with pytest.raises(UsageError, match=f"`{min(flags)}`"):
        read_by(model, other)
    np.testing.assert_array_equal(read_by(model, other, **flags), np.array(expected)[MASKS[2:]])


@pytest.mark.parametrize("has_record", [True, False])
def test_split_without_the_one_class_keeps_its_white_ignored(tmp_path, has_record):
    model = trained(tmp_path, as_labels(0, 1, 255))
    write(tmp_path, *PLAIN, as_labels(0, 0, 255), splits=["val"] * 4)
    model = model if has_record else dataclasses.replace(model, labels=None)
    np.testing.assert_array_equal(read_by(model, tmp_path), np.array([0, 0, SKIP])[MASKS])


def test_model_of_cityscapes_ids_takes_train_ids_only_by_their_name(tmp_path):
    model = trained(tmp_path / "ids", as_labels(0, 7, 26), CITYSCAPES)
    write(tmp_path / "named", *TRAIN_IDS, as_labels(255, 0, 13))
    write(tmp_path / "plain", *PLAIN, as_labels(255, 0, 13))
    for name, flags in {"ids": {}, "named": {}, "plain": {"first_label": 0}}.items():
        found = read_by(model, tmp_path / name, **flags)
        np.testing.assert_array_equal(found, np.array([SKIP, 0, 13])[MASKS[2:]])
    with pytest.raises(UsageError, match="`first_label`"):
        read_by(model, tmp_path / "plain")


def test_label_that_a_model_ignored_stays_ignored_in_a_benchmark(tmp_path):
    paths = "images/{split}_{i}.jpg", "annotations/trimaps/{split}_{i}.png"
    model = trained(
        tmp_path, as_labels(1, 2, 3), paths, first_label=1, ignore_label=3, num_classes=3
    )
    np.testing.assert_array_equal(read_by(model, tmp_path), np.array([0, 1, SKIP])[MASKS[2:]])


def test_class_that_is_1_in_some_masks_and_255_in_others_is_refused(tmp_path):
    write(tmp_path, *PLAIN, as_labels(0, 255, 255))
    save(MASKS[0].clip(0, 1), tmp_path / "masks/train/0.png")
    assert "`ignore_label`=255" in refusal(tmp_path, class_names=("ground", "road"))
    train, _ = opened(tmp_path, num_classes=2, given=["ignore_label"])
    np.testing.assert_array_equal(classes(train)[1], np.array([0, SKIP, SKIP])[MASKS[1]])


def test_black_and_white_masks_do_not_fit_a_model_of_more_colours(tmp_path):
    colours = (0, 128, 255)
    model = trained(tmp_path / "own", as_labels(*colours), colours=colours)
    write(other := tmp_path / "other", *PLAIN, as_labels(0, 255, 255))
    with pytest.raises(UsageError, match="the model's classes"):
        sources.open_sources(str(other), ["train"], None, Labelling(), model)
    np.testing.assert_array_equal(read_by(model, other), np.array([0, 2, 2])[MASKS[2:]])


def predict(root, image, mask):
    """Writes an image, and a mask as `predict` marks them."""
    save(COLOURS[MASKS[0]], root / image)
    with writing.whole(root / mask, overwrite=False) as (draft,):
        with_palette(MASKS[0]).save(draft)


def test_predicted_masks_are_trained_on_but_not_scored_on(tmp_path):
    write(tmp_path, *PLAIN)
    for split in ("train", "test"):
        predict(tmp_path, f"images/{split}/new.png", f"masks/{split}/new_mask.png")
    train, held_out = opened(tmp_path, ("train", "test"))
    np.testing.assert_array_equal(classes(train), [*MASKS[:2], MASKS[0]])
    assert held_out.split == "val"


def test_predicted_masks_are_labels_in_a_folder_that_is_named(tmp_path):
    for name in "ab":
        predict(tmp_path, f"images/{name}.png", f"masks/{name}_mask.png")
        predict(tmp_path, f"images/{name}.png", f"images/{name}_mask.png")
    assert "`masks`=" in refusal(tmp_path)
    assert "has a mask that fits" in refusal(tmp_path, images="images/*", masks="images/*_mask")
    train, held_out = opened(tmp_path, images="images/*", masks="masks/*_mask")
    np.testing.assert_array_equal(classes(train) + classes(held_out), [MASKS[0]] * 2)


def experiment_of(root, changes=None, stored=None):
    settings = {"data.name": root, "evaluation.max_shift": 1, **(changes or {})}
    return create_experiment(load_config("segmentation", settings), stored)


def as_stored(experiment, has_record):
    described = json.loads(json.dumps(experiment.description.to_json()))
    if not has_record:
        del described["metadata"]["labels"]
    return upgrade(described, identity.values_of(experiment))


def test_record_survives_being_saved(tmp_path):
    write_folder(tmp_path, encode=with_palette)
    experiment = experiment_of(tmp_path, {"data.ignore_label": 2})
    description = Description.from_json(as_stored(experiment, True).description)
    assert description == experiment.description
    labels = description.metadata.labels
    assert (labels.values, labels.ignored, labels.colours) == (
        (0, 1),
        (2,),
        tuple(enumerate(TABLE)),
    )


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize(
    ("encode", "changes"),
    [
        (as_labels(0, 0, 255), {}),
        (as_labels(0, 1, 2), {"data.first_label": 1, "data.ignore_label": 0}),
        (lambda x: COLOURS[x], {"data.colours": TABLE, "data.ignore_label": 2}),
    ],
)
def test_run_resumes_with_the_labels_that_it_had(tmp_path, encode, changes, has_record):
    write_folder(tmp_path, encode=encode)
    stored = as_stored(first := experiment_of(tmp_path, changes), has_record)
    second = experiment_of(tmp_path, changes, stored)
    assert identity.differences(stored, second) == []
    np.testing.assert_array_equal(classes(second.train_source), classes(first.train_source))


def test_run_without_a_record_is_evaluated_by_that_of_its_training_data(tmp_path):
    write(tmp_path / "own", *PLAIN, with_palette)
    write(tmp_path / "other", *PLAIN, renumbered)
    stored = as_stored(experiment_of(tmp_path / "own"), has_record=False)
    settings = evaluate_settings("segmentation", data=f"{tmp_path}/other")
    saved = Saved(Description.from_json(stored.description), dict)
    subject = Subject(str(tmp_path), saved, saved, stored.config, vars(settings))
    examples = segmentation.scenes(subject).stream
    np.testing.assert_array_equal([x.label for x in examples], MASKS[2:])


@pytest.mark.parametrize(
    ("data", "has_record", "expected"),
    [("other", True, "0123"), ("own", True, "0"), ("own", False, "0")],
)
def test_export_is_scored_on_all_of_a_folder_that_it_has_not_seen(
    tmp_path, data, has_record, expected
):
    write(tmp_path / "own", "images/{i}.png", "masks/{i}.png")
    write(tmp_path / "other", "images/{i}.bmp", "masks/{i}.png")
    experiment = experiment_of(tmp_path / "own")
    if has_record:
        for name, content in experiment.training_files.files().items():
            (tmp_path / name).write_bytes(content)
    saved = Saved(Description.from_json(as_stored(experiment, has_record).description), dict)
    settings = evaluate_settings("segmentation", data=str(tmp_path / data))
    examples = segmentation.scenes(Subject(str(tmp_path), saved, saved, {}, vars(settings))).stream
    assert "".join(x.name[-5] for x in examples) == expected


@pytest.mark.parametrize(
    ("labels", "names", "expected"),
    [((0, 1, 11), ("sky", "road"), (0, 1, SKIP)), ((0, 1, 2), ("0", "1", "2"), (0, 1, 2))],
)
def test_fine_tuning_keeps_the_source_s_labels_if_the_masks_fit(
    tmp_path, monkeypatch, labels, names, expected
):
    write(tmp_path / "own", *PLAIN, as_labels(0, 1, 11))
    write(tmp_path / "other", *PLAIN, as_labels(*labels))
    first = experiment_of(
        tmp_path / "own", {"data.ignore_label": 11, "data.class_names": ("sky", "road")}
    )
    for module in ("images", "segmentation"):
        monkeypatch.setattr(
            f"shiftjax.tasks.{module}.training.open_saved", lambda _: Saved(first.description, dict)
        )
    second = experiment_of(tmp_path / "other", {"model.name": tmp_path})
    assert second.description.metadata.class_names == names
    np.testing.assert_array_equal(classes(second.train_source), np.array(expected)[MASKS[:2]])

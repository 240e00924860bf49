"""Batches across hosts, workers and restarts, and what becomes of unreadable images."""

import contextlib
import functools
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import grain
import numpy as np
import pytest
from PIL import Image

from shiftjax.data.pipeline import loader
from shiftjax.data.pipeline.loader import prefetched
from shiftjax.data.source import Source
from shiftjax.errors import UsageError
from shiftjax.preprocessing import Preprocessing
from shiftjax.tasks.classification.data.batches import TrainingImages
from shiftjax.training.config import complete
from tests.support.augment import augment_section
from tests.support.sources import decode, evaluation_batches, trained_on

COLOUR = Preprocessing(image_size=16, enlarge=True, mean=(0.5, 0.4, 0.3), std=(0.2, 0.3, 0.4))
FULL = augment_section(max_shift=1, flip=True, crop_area=(0.1, 1.0), rand_augment=9)


def photos(count, damaged=()):
    """Noise of mixed sizes, each with its index as its label."""
    records = []
    for index in range(count):
        file = io.BytesIO()
        pixels = np.random.default_rng(index).integers(256, size=(24, 20 + index, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG")
        records.append({"image": file.getvalue()[: -40 if index in damaged else None]})
        records[-1]["label"] = index
    return Source(records, tuple(map(str, range(count))), 3, split="train")


def training(source, augmentation=FULL, skip_unreadable=False, **options):
    options = {"batch_size": 6, "seed": 3, "steps": range(4), **options}
    return TrainingImages(source, COLOUR, augmentation, skip_unreadable).batches(**options)


def whole(batches):
    batches = list(batches)
    return {key: np.stack([batch[key] for batch in batches]) for key in batches[0]}


def over_hosts(batches_of, count):
    parts = [whole(batches_of(host=loader.Host(index, count))) for index in range(count)]
    return {key: np.concatenate([part[key] for part in parts], axis=1) for key in parts[0]}


def test_stream_is_grains_shuffle_of_the_examples():
    source = photos(7)
    examples = [decode(record, COLOUR) for record in source.records]

    def augment(example, rng):
        top, left = rng.integers(5, size=2)
        image = np.pad(example["image"], [(2, 2), (2, 2), (0, 0)])[top:, left:][:16, :16]
        return {**example, "image": image[:, ::-1] if rng.random() < 0.5 else image}

    stream = grain.MapDataset.source(examples).seed(3).shuffle().repeat().random_map(augment)
    options = {"batch_size": 20, "seed": 3, "steps": range(1, 3)}
    images, labels = trained_on(source, COLOUR, augment_section(2, True), **options)
    np.testing.assert_equal({"image": images, "label": labels}, whole(stream[20:60].batch(20)))


@pytest.mark.slow
@pytest.mark.parametrize("crop_area", [None, (0.1, 1.0)])
def test_global_batch_is_the_same_for_any_hosts_and_first_step(crop_area):
    augmentation = augment_section(1, True, crop_area, 9)
    batches_of = functools.partial(training, photos(5), augmentation, batch_size=36)
    expected = whole(batches_of(steps=range(3)))
    assert expected["image"].shape == (3, 36, 16, 16, 3)
    assert expected["image"].dtype == np.uint8
    for count in (2, 3):
        resumed = over_hosts(functools.partial(batches_of, steps=range(1, 3)), count)
        np.testing.assert_equal(resumed, {key: x[1:] for key, x in expected.items()})


def test_host_reads_only_its_own_rows():
    read = []

    def note(index, _):
        read.append(index)
        return {"index": index}

    options = {"batch_size": 8, "seed": 0, "steps": range(3), "host": loader.Host(1, 4)}
    assert (
        whole(loader.training_batches(range(50), note, **options))["index"].size == len(read) == 6
    )


def test_finished_run_has_no_batches_and_starts_no_workers():
    assert list(training(photos(2), steps=range(4, 4), workers=2)) == []


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (2, {"host": loader.Host(0, 4)}, "multiple of the 4 hosts"),
        (2, {"host": loader.Host(2, 2)}, "no host 2"),
        (0, {}, "no examples"),
    ],
)
def test_mistakes_are_refused_before_any_reading(count, options, message):
    with pytest.raises(UsageError, match=message):
        training(photos(count), **options)
    with pytest.raises(UsageError, match=message):
        evaluation_batches(photos(count), COLOUR, batch_size=6, **options)


def test_negative_count_of_workers_is_refused():
    with pytest.raises(UsageError, match="workers"):
        complete({"data": {"workers": -1}})


@pytest.mark.parametrize(("size", "batch_size", "hosts"), [(13, 6, 3), (2, 8, 4), (40, 40, 2)])
def test_evaluation_counts_each_example_once_over_the_hosts(size, batch_size, hosts):
    source = photos(size)
    batches_of = functools.partial(
        evaluation_batches, source, COLOUR, batch_size=batch_size, workers=3, margin=2
    )
    seen = over_hosts(batches_of, hosts)
    assert seen["index"].ravel().tolist() == list(range(size + -size % batch_size))
    assert seen["label"][seen["counts"]].tolist() == list(range(size))
    np.testing.assert_array_equal(
        seen["image"][seen["counts"]][:, 2:-2, 2:-2],
        [decode(record, COLOUR)["image"] for record in source.records],
    )


def test_unreadable_image_is_named_with_the_remedy(tmp_path):
    remedy = "[^\n]*`skip_unreadable`"
    with pytest.raises(UsageError, match="record 2 of the split 'train'" + remedy):
        list(training(photos(4, damaged=[2])))
    missing = Source([{"image": str(tmp_path / "gone.jpg"), "label": 0}], ("a",), 3)
    with pytest.raises(UsageError, match="gone.jpg" + remedy):
        list(evaluation_batches(missing, COLOUR, batch_size=2))


def test_training_replaces_only_the_skipped_image_and_warns_once():
    batches_of = functools.partial(training, photos(6, damaged=[2]), skip_unreadable=True)
    with pytest.warns(UserWarning, match="record 2 ") as caught:
        skipping = whole(batches_of())
    assert len(caught) == 1
    clean = whole(training(photos(6)))
    assert skipping.keys() == clean.keys()
    assert "skipped" not in clean
    assert 2 not in skipping["label"]
    others = clean["label"] != 2
    np.testing.assert_array_equal(skipping["image"][others], clean["image"][others])
    with pytest.warns(UserWarning, match="record 2 "):
        np.testing.assert_equal(over_hosts(batches_of, 2), skipping)


def test_evaluation_does_not_count_a_skipped_image():
    source = photos(5, damaged=[0, 3])
    with pytest.warns(UserWarning, match="record [03] "):
        seen = whole(evaluation_batches(source, COLOUR, batch_size=4, skip_unreadable=True))
    assert seen["index"][seen["counts"]].tolist() == [1, 2, 4]


def test_nothing_readable_is_an_error():
    source = photos(3, damaged=range(3))
    evaluation = evaluation_batches(source, COLOUR, batch_size=4, skip_unreadable=True)
    for batches in (training(source, skip_unreadable=True), evaluation):
        with pytest.raises(UsageError, match="None of the 3 images"):
            next(batches)


def test_prefetching_runs_ahead_by_its_depth_and_closes_its_input():
    placed, is_ahead, numbers = [], threading.Event(), (n for n in range(100))

    def place(number):
        placed.append(number)
        if number == 3:
            is_ahead.set()
        return -number - 1

    batches = prefetched(numbers, place, depth=2)
    assert next(batches) == -1
    assert is_ahead.wait(60)
    batches.close()
    assert placed == [0, 1, 2, 3]  # one taken, two that wait, and one that waits for room
    assert list(numbers) == []


def test_prefetching_ends_with_its_input_or_raises_in_turn():
    assert list(prefetched((n for n in [1, 2, 3]), str)) == ["1", "2", "3"]
    numbers = (n for n in [1, 0, *range(1, 50)])
    batches = prefetched(numbers, lambda n: 1 / n)
    assert next(batches) == 1
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert list(numbers) == []


@pytest.mark.slow
def test_workers_give_the_same_batches_and_warnings():
    batches_of = functools.partial(
        training, photos(9, damaged=[4]), batch_size=40, steps=range(2, 5), skip_unreadable=True
    )
    with pytest.warns(UserWarning, match="record 4 "):
        expected = whole(batches_of())
    with pytest.warns(UserWarning, match="record 4 "):
        np.testing.assert_equal(whole(batches_of(workers=2)), expected)
    assert multiprocessing.active_children() == []


@pytest.mark.slow
def test_error_in_a_workers_first_piece_is_one_line_and_ends_them_all():
    # The trainer reads the first piece itself, to learn its size. The damage lies beyond that.
    late = int(next(training(photos(40), batch_size=40))["label"][20])
    with pytest.raises(UsageError, match=rf"record {late} .*skip_unreadable") as caught:
        next(training(photos(40, damaged=[late]), batch_size=40, workers=2))
    assert multiprocessing.active_children() == []
    assert "\n" not in str(caught.value)
    assert caught.value.__cause__ is None
    assert not hasattr(caught.value, "__notes__")


# Reports its workers as soon as they exist, and takes more batches for each line that it is sent.
TRAINER = """
import multiprocessing, signal, sys, threading, time
import jax
from shiftjax.data.pipeline import loader
from shiftjax.data.pipeline.loader import prefetched

def report():
    while len(workers := multiprocessing.active_children()) < 2:
        time.sleep(0.01)
    print(*(worker.pid for worker in workers), flush=True)

def example(index, rng):
    import jax
    return {"platforms": jax.config.jax_platforms or "any", "noise": rng.random(1000)}

for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
threading.Thread(target=report).start()
options = dict(batch_size=4, seed=0, steps=range(10**6), workers=2)
batches = prefetched(loader.training_batches(range(9), example, **options), dict)
while True:
    print(*{str(next(batches)["platforms"][0]) for _ in range(30)}, flush=True)
    if not sys.stdin.readline():
        break
"""


@contextlib.contextmanager
def trainer():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = {name: x for name, x in os.environ.items() if name != "JAX_PLATFORMS"}
    command = [sys.executable, "-c", TRAINER]
    with subprocess.Popen(
        command, text=True, env=environment, start_new_session=True, **pipes
    ) as process:
        try:
            yield process, [int(pid) for pid in process.stdout.readline().split()]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def shared_memory(pid):
    """The files in /dev/shm that a process has mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    inodes = {int(line.split()[4]) for line in lines if "/dev/shm/" in line}
    return [Path(entry.path) for entry in os.scandir("/dev/shm") if entry.inode() in inodes]


@pytest.mark.slow
def test_workers_outlast_signals_to_the_group_and_end_with_a_script_that_never_closes_them():
    with trainer() as (process, workers):
        assert len(workers) == 2
        for _ in ("while they import", "while they work"):
            os.killpg(process.pid, signal.SIGTERM)
            os.killpg(process.pid, signal.SIGINT)
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "cpu\n"
        _, errors = process.communicate(timeout=120)
    assert process.returncode == 0
    assert "Traceback" not in errors


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
def test_workers_die_with_a_killed_trainer_and_leave_no_shared_memory():
    with trainer() as (process, workers):
        assert process.stdout.readline() == "cpu\n"
        files = shared_memory(process.pid) + shared_memory(workers[0])
        assert files
        process.kill()
        process.communicate(timeout=120)  # the pipes close with the last process that holds them
        assert not any(file.exists() for file in files)

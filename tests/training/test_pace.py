"""The rate and the wait for data, on a clock that the test moves."""

import io
import types

import pytest

from shiftjax.training import pace, reporting
from shiftjax.training.pace import Lap, Pace
from tests.support.runs import logged, read_results


def timed(monkeypatch, arrivals, step, pause=0.0):
    """A run whose batches come at these times, and whose host runs ahead of steps of `step`."""
    clock, end = types.SimpleNamespace(now=0.0), 0.0
    monkeypatch.setattr(pace, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(pace, "_when_ready", float)

    def batches():
        for arrival in arrivals:
            clock.now = max(clock.now, arrival)
            yield

    own = Pace()
    for number, _ in enumerate(own.timed(batches())):
        own.watch(end := max(end, clock.now) + step)
        if number in (0, len(arrivals) - 1):
            clock.now = end
            own.lap()
        if number == 0:
            with own.paused():
                clock.now += pause
    own.close()
    return own.total


def test_only_a_wait_of_the_devices_counts(monkeypatch):
    # The host waits for nearly every batch in both runs. The first step is left out.
    assert timed(monkeypatch, [50, 51, 53, 54, 55], step=2) == Lap(4, 8, 0)
    assert timed(monkeypatch, [50, 55, 60, 65, 70], step=2) == Lap(4, 20, 12)
    assert Lap(4, 20, 12).figures(10, "images") == {"images_per_second": 2, "input_wait": 0.6}


def test_validation_is_neither_work_nor_a_wait(monkeypatch):
    assert timed(monkeypatch, [0, 0, 0], step=2, pause=100) == Lap(2, 4, 0)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def reported(tmp_path, monkeypatch, stream, waited):
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(reporting, "_LINE_SECONDS", 0)
    reporter, lap = (
        reporting.Reporter(str(tmp_path), "net", range(21), 64, "images"),
        Lap(10, 80, waited),
    )
    for step, own, total in [(1, Lap(), Lap()), (11, lap, lap), (21, lap, lap.plus(lap))]:
        reporter.progress(step, {"loss": 1.0}, own, total)
    reporter.end(total)
    reporter.close()
    return stream.getvalue()


def test_log_gets_lines_and_a_terminal_a_bar(tmp_path, monkeypatch):
    assert reported(tmp_path, monkeypatch, io.StringIO(), 0.8).splitlines()[1:] == [
        "net: step 11/21, 01:20 left, 8.0 images/s, 1% waiting for data, loss 1.000",
        "net: step 21/21, 00:00 left, 8.0 images/s, 1% waiting for data, loss 1.000",
        "net: trained to step 21 at 8.0 images/s, 1% waiting for data",
    ]
    shown = reported(tmp_path, monkeypatch, Terminal(), 0.8)
    assert "\r" in shown
    assert "net: step" not in shown


def test_large_wait_gets_its_remedy_once(tmp_path, monkeypatch):
    text = reported(tmp_path, monkeypatch, io.StringIO(), 40)
    assert text.count("config.data.workers") == text.count("waited for data 50% of the time") == 1


def test_run_reports_both_figures_in_its_results_and_to_tensorboard(finished_run):
    results = read_results(finished_run)
    for key in ("images_per_second", "input_wait"):
        values = logged(finished_run, f"train/{key}").values()
        assert min(values) - 1e-3 <= results[key] <= max(values) * 1.001
    assert 0 <= results["input_wait"] <= 1 < results["images_per_second"]


@pytest.mark.parametrize("unit", ["images", "examples"])
def test_single_step_has_no_figures(unit):
    assert Lap().figures(8, unit) == {f"{unit}_per_second": None, "input_wait": None}

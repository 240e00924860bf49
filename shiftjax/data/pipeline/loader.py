"""Stacks examples into batches, in threads or processes, and keeps a few ready on the devices."""

import atexit
import contextlib
import functools
import itertools
import time
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import grain
import numpy as np

from shiftjax.data.pipeline import machine
from shiftjax.data.pipeline.workers import in_processes, within_limits
from shiftjax.data.source import Row
from shiftjax.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")
Placed = TypeVar("Placed")
Batch = dict[str, np.ndarray]
Batches = Generator[Batch, None, None]

# All workers share each batch, in pieces of this many rows. If each had whole batches in hand,
# memory would grow with their number, and the first batch and a stop would be slow to come.
_PIECE = 16
_OPEN: weakref.WeakSet[Any] = weakref.WeakSet()


class Host(NamedTuple):
    """One of the processes that share each batch."""

    index: int  # type: ignore[assignment]
    count: int  # type: ignore[assignment]


ONLY_HOST = Host(0, 1)


def training_batches(
    examples: Any,
    augment: Callable[[Any, np.random.Generator], Row],
    *,
    batch_size: int,
    seed: int,
    steps: range,
    host: Host = ONLY_HOST,
    workers: int | None = None,
    is_kept: bool = False,
    is_quick: bool = False,
) -> Batches:
    """Returns a host's rows of the batches for `steps`, from anything with a length and an index.

    The global batch, of `batch_size` examples, depends only on the seed and its step. `workers` is
    a number of processes. None takes what the machine can spare: processes or, if `augment` keeps
    what it decodes (`is_kept`), threads, which share that. Examples that are read in no time
    (`is_quick`) get one thread, since more would only wait for the interpreter's lock.
    """
    check_not_empty(examples)
    processes = workers if workers is not None else 0 if is_kept else machine.usual_workers()
    stream = grain.MapDataset.source(examples).seed(seed).shuffle().repeat().random_map(augment)
    rows = host_rows(host, batch_size, steps)
    threads = machine.usual_threads() if workers is None and is_kept and not is_quick else 1
    return stacked(stream.__getitem__, *rows, threads=threads, processes=processes)


def host_rows(host: Host, batch_size: int, steps: range) -> tuple[range, int]:
    """Where in the stream of examples a host's part of each batch starts, and its length."""
    if not 0 <= host.index < host.count:
        raise UsageError(f"There is no host {host.index} among {host.count}.")
    rows, rest = divmod(batch_size, host.count)
    if rest:
        raise UsageError(f"batch_size {batch_size} must be a multiple of the {host.count} hosts.")
    first = steps.start * batch_size + host.index * rows
    return range(first, steps.stop * batch_size, batch_size), rows


def check_not_empty(examples: Any) -> None:
    if not len(examples):
        raise UsageError("There are no examples to make batches of.")


def _closed_at_exit(function: Callable[P, T]) -> Callable[P, T]:
    """Closes a function's generators at exit, while the modules they clean up with still exist."""

    @functools.wraps(function)
    def start(*arguments: P.args, **options: P.kwargs) -> T:
        _OPEN.add(generator := function(*arguments, **options))
        return generator

    return start


@atexit.register
def _close_all() -> None:
    # A prefetching thread must stop before the generator that it reads is closed.
    for generator in sorted(_OPEN, key=lambda x: x.__name__ != prefetched.__name__):
        if generator.gi_suspended:
            generator.close()
            time.sleep(0.1)  # Grain frees shared memory in a thread that nothing waits for


@_closed_at_exit
def stacked(
    example_at: Callable[[int], Row],
    starts: range,
    rows: int,
    *,
    threads: int = 1,
    processes: int = 0,
) -> Batches:
    """Yields, for each of `starts`, the batch of the `rows` examples from that position on."""
    if not starts:
        return
    per_batch = -(-rows // _PIECE)

    def piece_at(number: int) -> Batch:
        batch, part = divmod(number, per_batch)
        positions = range(starts[batch], starts[batch] + rows)[part * _PIECE :][:_PIECE]
        examples = [example_at(position) for position in positions]
        return {key: np.array([example[key] for example in examples]) for key in examples[0]}

    wanted = grain.MapDataset.range(len(starts) * per_batch).map(piece_at)
    size = sum(x.nbytes for x in wanted[0].values()) if processes else 0
    count, ahead = within_limits(processes, per_batch, size)
    if count:
        pieces = in_processes(wanted, count, ahead)
    else:  # by default Grain would buffer 500, and its 16 threads would compete with XLA's
        pieces = iter(wanted.to_iter_dataset(grain.ReadOptions(threads, 2 * per_batch + threads)))
    with contextlib.closing(pieces):
        for _ in starts:
            yield _joined(itertools.islice(pieces, per_batch), rows)


def _joined(pieces: Iterable[Batch], rows: int) -> Batch:
    """Copies each piece as it comes, so that it soon lets go of a worker's shared memory."""
    batch: Batch = {}
    for start, piece in zip(range(0, rows, _PIECE), pieces, strict=True):
        for key, x in piece.items():
            if key not in batch:  # a later piece's texts may be longer
                dtype = object if x.dtype.kind == "U" else x.dtype
                batch[key] = np.empty((rows, *x.shape[1:]), dtype)
            batch[key][start : start + _PIECE] = x
    return batch


class _Stateless(map):  # type: ignore[type-arg]
    """Grain prefetches only from iterators that have a state. Ours start again from a step."""

    get_state = dict


@_closed_at_exit
def prefetched(
    batches: Generator[T, None, None], place: Callable[[T], Placed], depth: int = 2
) -> Generator[Placed, None, None]:
    """Yields `place` of each batch, which a thread works out while `depth` others wait.

    An error is raised in its batch's turn. However this generator ends, it closes `batches`.
    """
    ahead = grain.experimental.ThreadPrefetchDatasetIterator(_Stateless(place, batches), depth)
    with contextlib.closing(batches), contextlib.closing(ahead):
        yield from ahead

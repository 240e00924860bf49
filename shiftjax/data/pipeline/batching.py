"""Stacks examples into batches, in threads or in worker processes."""

import contextlib
import itertools
from collections.abc import Callable, Generator

import grain
import numpy as np

from shiftjax.data.augment.on_host import Example
from shiftjax.data.pipeline.prefetch import closed_at_exit
from shiftjax.data.pipeline.workers import in_processes

Batch = dict[str, np.ndarray]
Batches = Generator[Batch, None, None]

# All workers share each batch, in pieces of this many rows. If each had whole batches in hand,
# memory would grow with their number, and the first batch and a stop would be slow to come.
_PIECE = 16


@closed_at_exit
def stacked(
    example_at: Callable[[int], Example],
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
        return {key: np.stack([example[key] for example in examples]) for key in examples[0]}

    wanted = grain.MapDataset.range(len(starts) * per_batch).map(piece_at)
    if processes:
        pieces = in_processes(wanted, processes, ahead=per_batch)
    else:  # by default Grain would buffer 500, and its 16 threads would compete with XLA's
        pieces = iter(wanted.to_iter_dataset(grain.ReadOptions(threads, 2 * per_batch + threads)))
    with contextlib.closing(pieces):
        for _ in starts:
            yield _joined(list(itertools.islice(pieces, per_batch)))


def _joined(pieces: list[Batch]) -> Batch:
    # Always a copy, so that no batch holds on to a worker's shared memory.
    return {key: np.concatenate([np.asarray(piece[key]) for piece in pieces]) for key in pieces[0]}

"""`shiftjax embed`."""

import types
from collections.abc import Sequence

from shiftjax import writing
from shiftjax.cli.model_flags import SourceParser, open_with_options
from shiftjax.errors import UsageError
from shiftjax.inference.embeddings import embeddings, write_archive
from shiftjax.inference.inputs import ImageFiles
from shiftjax.preprocessing import FieldSpec
from shiftjax.tasks import task_named


def run(arguments: Sequence[str]) -> None:
    parser = SourceParser(
        "embed",
        "INPUT... [--output=FILE] [--dense]",
        "Writes the embedding of each image, with its file's name, to an archive for numpy.load.",
    )
    flags, options = parser.parse_with_options(arguments)
    settings = types.SimpleNamespace(**parser.settings(flags))
    if (path := writing.on_disk(settings.output)).suffix != ".npz":
        raise UsageError(f"--output must be a file that ends in .npz, got {settings.output}.")

    _, saved = open_with_options(flags.source, options)
    if isinstance(saved.description.metadata.preprocessing, FieldSpec):
        raise UsageError("A model of fields has no embeddings. Use `shiftjax predict`.")
    with parser.spelled(task_named(saved.description.task)):
        images = ImageFiles(flags.inputs, skip_unreadable=settings.skip_unreadable)
        writing.check([path], overwrite=settings.overwrite, inputs=(x.path for x in images.files))
        rows = embeddings(saved, images, dense=settings.dense, batch_size=settings.batch_size)
        shape = write_archive(path, rows, overwrite=settings.overwrite)
    skipped = f", and skipped {len(images.skipped)} of the images" if images.skipped else ""
    print(f"Wrote embeddings of shape {shape} to {path}{skipped}")

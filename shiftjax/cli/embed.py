"""`shiftjax embed`."""

from collections.abc import Sequence

from shiftjax import limits, writing
from shiftjax.cli.model_flags import SourceParser, open_with_options, refuse_new_head
from shiftjax.errors import UsageError, check_integer
from shiftjax.inference.embeddings import embeddings, write_archive
from shiftjax.inference.inputs import ImageFiles
from shiftjax.tasks.regression import FieldSpec


def run(arguments: Sequence[str]) -> None:
    parser = SourceParser(
        "embed",
        "INPUT... [--output=FILE] [--dense]",
        "Writes the embedding of each image, with its file's name, to an archive for numpy.load.",
    )
    parser.add_images()
    parser.add_argument(
        "--output", metavar="FILE", default="embeddings.npz", help="default: %(default)s"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    parser.add_argument("--dense", action="store_true", help="one for each token, not each image")
    flags, options = parser.parse_with_options(arguments)
    check_integer("--batch_size", flags.batch_size, maximum=limits.BATCH)
    refuse_new_head(options)
    if (path := writing.on_disk(flags.output)).suffix != ".npz":
        raise UsageError(f"--output must be a file that ends in .npz, got {flags.output}.")

    _, saved = open_with_options(flags.source, options)
    if isinstance(saved.description.metadata.preprocessing, FieldSpec):
        raise UsageError("A model of fields has no embeddings. Use `shiftjax predict`.")
    images = ImageFiles(flags.inputs, skip_unreadable=flags.skip_unreadable)
    writing.check([path], overwrite=flags.overwrite, inputs=(x.path for x in images.files))
    rows = embeddings(saved, images, dense=flags.dense, batch_size=flags.batch_size)
    shape = write_archive(path, rows, overwrite=flags.overwrite)
    skipped = f", and skipped {len(images.skipped)} of the images" if images.skipped else ""
    print(f"Wrote embeddings of shape {shape} to {path}{skipped}")

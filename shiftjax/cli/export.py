"""`shiftjax export`."""

from collections.abc import Sequence

from shiftjax.cli.sources import SourceParser
from shiftjax.weights.adapting import adapt
from shiftjax.weights.exports import write_export
from shiftjax.weights.loading import open_saved


def run(arguments: Sequence[str]) -> None:
    parser = SourceParser("export", "FOLDER", "Writes a model to a folder that needs nothing else.")
    parser.add_argument("folder", metavar="FOLDER", help="a new or empty folder")
    flags, options = parser.parse_with_options(arguments)

    saved = adapt(open_saved(flags.source), options)
    write_export(flags.folder, saved)
    print(f"Exported {saved.description.name} to {flags.folder}")

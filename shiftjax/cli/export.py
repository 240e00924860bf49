"""`shiftjax export`."""

from collections.abc import Sequence

from shiftjax.cli.model_flags import SourceParser, open_with_options
from shiftjax.data.record import record_of
from shiftjax.data.training_files import TrainingFiles
from shiftjax.tasks import task_named
from shiftjax.weights.deployment.functions import write_function
from shiftjax.weights.deployment.onnx import write_onnx
from shiftjax.weights.exports import write_export

_DEPLOYED = {"jax": write_function, "onnx": write_onnx}


def run(arguments: Sequence[str]) -> None:
    parser = SourceParser("export", "FOLDER", "Writes a model to a folder that needs nothing else.")
    parser.add_argument("folder", metavar="FOLDER", help="a new or empty folder")
    parser.add_argument(
        "--format",
        choices=["shiftjax", *_DEPLOYED],
        default="shiftjax",
        help="shiftjax (the default) is what shiftjax.load opens. The others run without shiftjax",
    )
    flags, options = parser.parse_with_options(arguments)

    source, saved = open_with_options(flags.source, options)
    if flags.format in _DEPLOYED:
        with parser.spelled(task_named(saved.description.task)):
            _DEPLOYED[flags.format](flags.folder, saved)
    else:  # the files' names are the user's own business, and an export may be published
        record = TrainingFiles(digests=record_of(flags.source).digests)
        write_export(flags.folder, saved, record.files())
    classes = saved.description.options.get("num_classes")
    is_new = classes not in (None, source.description.options.get("num_classes"))
    is_new |= saved.description.task != source.description.task
    note = ", with a new, untrained head" if is_new else ""
    print(f"Exported {saved.description.name} to {flags.folder}{note}")

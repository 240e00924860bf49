"""`shiftjax evaluate`."""

from collections.abc import Sequence

from shiftjax.cli.model_flags import SourceParser, open_with_options
from shiftjax.errors import UsageError
from shiftjax.evaluation.audit.result import described, output_paths
from shiftjax.tasks import audit_saved, task_named
from shiftjax.tasks.base import Subject
from shiftjax.weights import runs


def run(arguments: Sequence[str]) -> None:
    parser = SourceParser(
        "evaluate",
        "[--data=FOLDER_OR_NAME] [--output=DIR] [--compare]",
        "Measures how a model responds to shifts, and writes audit.json and report.html. A flag "
        "that is also a config key defaults to the run's own value. For other data, --split is "
        "test or val, or else the whole folder.",
    )
    flags, options = parser.parse_with_options(arguments)
    original, saved = open_with_options(flags.source, options)
    task, config = task_named(saved.description.task), runs.read_config(flags.source)
    settings = parser.settings(flags, task)
    if settings["data"] is None and not config:
        raise UsageError(f"{flags.source} is not a run, so give --data=FOLDER_OR_NAME.")

    folder, overwrite = settings["output"], settings["overwrite"]
    with parser.spelled(task):
        paths = output_paths(folder, overwrite)  # before the wait
        audit = audit_saved(Subject(flags.source, saved, original, config, settings))
        audit = described(audit, {"source": flags.source, "given_options": options})
        print(audit, flush=True)
        audit.save(folder, overwrite=overwrite)
    print(f"Wrote {paths[0]} and {paths[1]}")

"""Where a saved model keeps the record of its training data."""

from shiftjax.data.training_files import DIGESTS, TrainingFiles
from shiftjax.weights import runs
from shiftjax.weights.hub import CONFIG, Files


def record_of(source: str) -> TrainingFiles:
    """That of a run, one of its checkpoints, or an export in a folder or on the Hub."""
    if not (files := Files.at(source)).on_hub:
        return TrainingFiles.read(runs.workdir_of(source) or runs.absolute(source))
    is_export = "format_version" in (files.read_json(CONFIG) or ())
    found = files.find(DIGESTS) if is_export else None
    return TrainingFiles.read(runs.absolute(found.parent)) if found else TrainingFiles()

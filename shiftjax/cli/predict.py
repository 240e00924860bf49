"""`shiftjax predict`."""

import json
from collections.abc import Sequence

from tqdm.auto import tqdm

from shiftjax.cli.model_flags import SourceParser, open_with_options
from shiftjax.tasks import task_named


def run(arguments: Sequence[str]) -> None:
    parser = SourceParser(
        "predict",
        "INPUT... [--top=N] [--json] [--output=DIR] [--steps=N]",
        "Prints the likeliest classes of each image. A segmenter writes a mask and an overlay, "
        "and a model of fields writes its forecast and a film of it.",
    )
    flags, options = parser.parse_with_options(arguments)
    _, saved = open_with_options(flags.source, options)
    settings = parser.settings(flags, task := task_named(saved.description.task))
    with parser.spelled(task):
        if settings.pop("json"):
            print(json.dumps(list(task.predict(saved, flags.inputs, **settings)), indent=2))
        else:
            for answer in task.predict(saved, flags.inputs, **settings):
                tqdm.write("\n".join(task.lines(answer)))

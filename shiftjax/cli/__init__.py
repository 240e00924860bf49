"""The `shiftjax` command."""

import importlib
import re
import sys
from collections.abc import Sequence

from shiftjax.cli import process
from shiftjax.errors import Preempted, UsageError, one_line, unknown

_COMMANDS = {
    "train": "Train a model, or resume training it, and evaluate it.",
    "evaluate": "Measure how a model responds to shifts, and write a report.",
    "predict": "Print the likeliest classes of images, or write their masks, or forecast fields.",
    "embed": "Write the embeddings of images to a file that NumPy opens.",
    "export": "Write a model to a folder that needs nothing else.",
    "prepare": "Build a TFDS data set, or index TFRecords, for training.",
}
_NO_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory|std::bad_alloc")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and prints a mistake or a failure as one line.

    Args:
        argv: The command and its arguments. None takes the process's own.

    Returns:
        The exit status. It is 0, or 1 for a failure such as a full disk, 2 for a mistake, 75 after
        SIGTERM and 130 after Ctrl-C.

    Example:
        >>> main(["train", "--config=demo", "--workdir=runs/demo"])  # doctest: +SKIP
        0
    """
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print("usage: shiftjax COMMAND [--help]\n")
        print("\n".join(f"  {name:10}{summary}" for name, summary in _COMMANDS.items()))
        return 0
    process.set_up()
    if argv is None:
        process.take_over()
    try:
        if command not in _COMMANDS:
            raise unknown("command", command, _COMMANDS)
        importlib.import_module(f"shiftjax.cli.{command}").run(arguments)
        return 0
    except UsageError as error:
        status, message = 2, str(error)
    except OSError as error:
        if argv is None:
            process.drop_unprinted()
        status, message = 1, str(error)
    except Preempted as notice:
        status, message = notice.exit_status, str(notice)
    except KeyboardInterrupt as notice:
        status, message = 130, str(notice) or "Interrupted."
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not _NO_MEMORY.search(str(error)):
            raise
        advice = "Lower the batch size, the image size or the model's."
        status, message = 1, f"Out of memory. {advice} {one_line(error)}"
    print(f"shiftjax: {message}", file=sys.stderr)
    return status

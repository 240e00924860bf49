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
    """Runs one command and returns its exit status."""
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
    except UsageError as error:
        print(f"shiftjax: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        if argv is None:
            process.drop_unprinted()
        print(f"shiftjax: {error}", file=sys.stderr)
        return 1
    except Preempted as notice:
        print(f"shiftjax: {notice}", file=sys.stderr)
        return notice.exit_status
    except KeyboardInterrupt as notice:
        print(f"shiftjax: {str(notice) or 'Interrupted.'}", file=sys.stderr)
        return 130
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not _NO_MEMORY.search(str(error)):
            raise
        advice = "Lower the batch size, the image size or the model's."
        print(f"shiftjax: Out of memory. {advice} {one_line(error)}", file=sys.stderr)
        return 1
    return 0

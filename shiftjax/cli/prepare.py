"""`shiftjax prepare`."""

from collections.abc import Sequence

from shiftjax.cli.flags import Parser
from shiftjax.errors import settings_spelled


def run(arguments: Sequence[str]) -> None:
    parser = Parser(
        "prepare",
        "NAME [--data_dir=DIR] [--manual_dir=DIR]",
        description="Downloads and builds a TFDS set, or indexes TFRecord files that you have.",
    )
    parser.add_argument("name", metavar="NAME", help="such as cifar10, or a folder of TFRecords")
    parser.add_argument(
        "--data_dir", metavar="DIR", help="a folder or gs:// path (default: ~/tensorflow_datasets)"
    )
    parser.add_argument(
        "--manual_dir", metavar="DIR", help="holds what is downloaded by hand, as ImageNet is"
    )
    flags = parser.parse_args(arguments)

    # It is slow to import, so mistakes are reported first.
    from shiftjax.tasks.classification.data.prepare import prepare

    with settings_spelled(parser.spellings()):
        print(f"{flags.name} is ready in {prepare(flags.name, flags.data_dir, flags.manual_dir)}")

"""Writes docs/settings.md from the `Setting` records: `python -m scripts.write_settings`."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from shiftjax.settings import Setting, kinds
from shiftjax.tasks import TASKS, settings_of

PAGE = Path(__file__).parents[1] / "docs/settings.md"
INTRODUCTION = """\
# Settings

<!-- `python -m scripts.write_settings` writes this page. -->

A *key* belongs to [a config](training.md#configs), and `shiftjax train` takes it as
`--config.KEY=VALUE`. A key marked † may change when a run
[resumes](checkpoints.md#what-may-change-on-resuming). One marked ‡ keeps the run's stored value
unless you give it. The task `regression` is that of [fields](fields.md).

The other commands take *flags*, and [the options of `load`](pretrained.md#options) as
`--model.KEY=VALUE`, `--frame`, `--views` and `--adaptive`. A flag that stands for a key defaults to
the saved model's own value."""
MARKS = {"same": "", "any": "†", "kept": "‡"}
EVERY_TASK = "every task"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def by_tasks(command: str) -> dict[str, list[Setting]]:
    """Groups a command's settings by the tasks that have them, with the widest group first."""
    owners: dict[tuple[str, str], tuple[Setting, list[str]]] = {}
    for task in TASKS.values():
        for x in settings_of(command, task).values():
            # Two tasks may give one key different meanings.
            owners.setdefault((x.key, x.help), (x, []))[1].append(task.name)
    groups: dict[str, list[Setting]] = {}
    for x, names in sorted(owners.values(), key=lambda pair: -len(pair[1])):
        groups.setdefault(EVERY_TASK if len(names) == len(TASKS) else listed(names), []).append(x)
    return groups


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    return "\n".join([head, "|---" * len(headings) + "|", *body])


def keys() -> Iterator[str]:
    for tasks, settings in by_tasks("train").items():
        yield f"## Keys for {tasks}"
        rows = ((f"`{x.key}`{MARKS[x.on_resume]}", f"`{x.default!r}`", x.help) for x in settings)
        yield table(("Key", "Default", "Meaning"), rows)


def flags(command: str) -> Iterator[str]:
    """A flag that stands for a key is only named, since the key's row has its meaning."""
    key_texts = {x.help for settings in by_tasks("train").values() for x in settings}
    rows, mentions = [], {}
    for tasks, settings in by_tasks(command).items():
        scope = "" if tasks == EVERY_TASK else f" For {tasks}."
        for x in settings:
            if x.help in key_texts:
                mentions[x.option] = f"`{x.option}`" + f" (`{x.key}`)" * bool(x.flag)
            else:
                default = "Off" if x.kind is kinds.FLAG else f"`{x.default}`"
                rows.append((f"`{x.option}`", default, x.help + scope))
    yield f"## Flags of {command}"
    yield table(("Flag", "Default", "Meaning"), rows)
    sentence = f"Of the keys, it takes {listed(list(mentions.values()))}."
    yield textwrap.fill(sentence, width=100, break_on_hyphens=False)


def render() -> str:
    parts = [INTRODUCTION, *keys(), *flags("evaluate"), *flags("predict"), *flags("embed")]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")

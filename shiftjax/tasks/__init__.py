"""The table of tasks. Whatever differs from task to task is looked up here."""

from shiftjax.errors import unknown
from shiftjax.evaluation.audit.result import Audit, described
from shiftjax.settings import Setting
from shiftjax.tasks import shared
from shiftjax.tasks.base import Subject, Task
from shiftjax.tasks.classification import Classification
from shiftjax.tasks.regression import Regression
from shiftjax.tasks.segmentation import Segmentation

TASKS: dict[str, Task] = {x.name: x for x in (Classification(), Segmentation(), Regression())}


def task_named(name: str) -> Task:
    if name not in tuple(TASKS):
        raise unknown("task", name, TASKS)
    return TASKS[name]


def settings_of(command: str, *tasks: Task) -> dict[str, Setting]:
    """Returns by key what a command takes for some tasks, or for any."""
    own = (x for task in tasks or TASKS.values() for x in task.settings)
    return {x.key: x for x in (*shared.SETTINGS, *own) if command in x.commands}


def audit_saved(subject: Subject) -> Audit:
    """Audits a model as its task does. Settings that are left out have their defaults."""
    from shiftjax.evaluation.sides import Side

    task = task_named((description := subject.saved.description).task)
    defaults = {x.keyword: x.flag_default for x in settings_of("evaluate", task).values()}
    audit = task.audit(subject._replace(settings={**defaults, **subject.settings}))
    return described(audit, Side(description).circumstances)

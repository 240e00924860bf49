"""The table of tasks. Whatever differs from task to task is looked up here."""

from shiftjax.errors import unknown
from shiftjax.tasks import classification, regression, segmentation
from shiftjax.tasks.task import Task

TASKS = {task.name: task for task in (classification.TASK, segmentation.TASK, regression.TASK)}


def task_named(name: str) -> Task:
    if name not in tuple(TASKS):
        raise unknown("task", name, TASKS)
    return TASKS[name]


def task_of(model_name: str) -> Task:
    """The task that a model of this name is made for: of several that share a suffix, the first."""
    fitting = (task for task in TASKS.values() if model_name.endswith(task.suffix))
    return max(fitting, key=lambda task: len(task.suffix))

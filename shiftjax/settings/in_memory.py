"""Data from Python, as the value of a setting."""

import sys
from typing import Any


class InMemory(str):
    """The name of an `xarray.Dataset`, which carries it through a config that holds only text."""

    NAME = "<xarray.Dataset>"
    dataset: Any

    @classmethod
    def of(cls, value: Any) -> Any:
        """Returns anything but a Dataset as it is."""
        if not isinstance(value, getattr(sys.modules.get("xarray"), "Dataset", ())):
            return value
        name = cls(cls.NAME)
        name.dataset = value
        return name

"""The check that all hosts see one workdir, as process 1 makes it."""

import jax
import numpy as np
import pytest
from etils import epath

from shiftjax.distributed import hosts
from shiftjax.errors import UsageError


@pytest.fixture
def check_after(tmp_path, monkeypatch):
    """Runs the check on a host that sees the marker of process 0 only after so many seconds."""

    def gather(values):
        first = np.ones_like(values)  # process 0 names the marker 1, and sees it
        return np.stack([first, values])

    def check(delay):
        waits = []

        def sleep(seconds):
            waits.append(seconds)
            if sum(waits) >= delay:
                (tmp_path / ".shared-1").touch()

        with monkeypatch.context() as patch:
            patch.setattr(jax, "process_count", lambda: 2)
            patch.setattr(jax, "process_index", lambda: 1)
            patch.setattr(hosts, "gather", gather)
            patch.setattr(hosts.time, "sleep", sleep)
            hosts.check_shared(epath.Path(tmp_path))
        return sum(waits)

    return check


def test_host_waits_for_as_long_as_nfs_remembers_a_missing_name(check_after):
    assert check_after(60) == 60


def test_host_that_never_sees_the_folder_is_refused(check_after):
    with pytest.raises(UsageError, match="Process 1 does not see the workdir"):
        check_after(np.inf)

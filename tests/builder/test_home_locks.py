import fcntl
import threading

import pytest

from sparkwheels.core import home as home_module
from sparkwheels.core.home import Home
from sparkwheels.util.errors import Failure


def test_a_reader_that_waited_for_a_writer_keeps_the_next_writer_out(tmp_path, monkeypatch):
    home = Home(tmp_path)
    is_waiting, is_reading, may_leave = (threading.Event() for _ in range(3))
    monkeypatch.setattr(home_module.console, "say", lambda _: is_waiting.set())

    def read():
        with home.shared("smoke", "testing"):
            is_reading.set()
            may_leave.wait(30)

    with home.exclusive("smoke", "testing"):
        threading.Thread(target=read, daemon=True).start()
        assert is_waiting.wait(30) and not is_reading.is_set()
    assert is_reading.wait(30)
    with (tmp_path / "run/smoke.lock").open("a") as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    may_leave.set()


def test_a_home_in_use_can_be_shared_but_not_had_alone(tmp_path):
    home = Home(tmp_path)
    refusal = pytest.raises(Failure, match="a build or a test is running")
    with home.in_use(), home.in_use(), refusal, home.in_use(alone=True):
        pass
    with pytest.raises(BlockingIOError), home.in_use(alone=True):
        raise BlockingIOError  # The block's own error is not taken for a refusal.

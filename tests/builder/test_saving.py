import os

from sparkwheels.cli.image import _save


def test_a_report_is_written_through_a_link(tmp_path):
    (real := tmp_path / "real.txt").touch(0o600)
    (link := tmp_path / "link.txt").symlink_to(real)
    _save(str(link), "passed")
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("passed", 0o600)


def test_a_report_is_written_into_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        _save(str(pipe), "passed")
        assert reader.read() == "passed"

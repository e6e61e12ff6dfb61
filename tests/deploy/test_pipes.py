import io
import tarfile

import pytest

from sparkwheels.deploy.hosts import pipes
from sparkwheels.deploy.shipping import archive
from sparkwheels.util.errors import Failure


def test_a_host_that_stops_reading_is_dropped(monkeypatch):
    monkeypatch.setattr(pipes, "STALL_SECONDS", 0.1)
    with pipes.uploading(["sleep", "60"], lambda done, total: None) as load:
        load.write(bytes(8 << 20))
        with pytest.raises(Failure, match="took no data"):
            load.finish()


def test_a_save_that_fails_midway_gives_the_engines_reason():
    argv = ["sh", "-c", "printf cut; echo no space left >&2; exit 1"]
    with pytest.raises(Failure, match="no space left"):
        archive.relay(lambda: pipes.saving(argv), [], [], "tag")


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_layer_too_large_for_a_plain_tar_header(form):
    header = tarfile.TarInfo("layer.tar")
    header.size = 9 << 30
    member, _ = next(archive._members(io.BytesIO(header.tobuf(form) + bytes(archive.CHUNK_BYTES))))
    assert (member.name, member.size) == ("layer.tar", 9 << 30)

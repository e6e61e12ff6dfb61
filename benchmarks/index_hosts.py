"""A second host that follows the index's releases, with no internet."""

import shlex
from pathlib import Path

from index_lab import (
    Rows,
    install,
    make_wheel,
    publish,
    second_host,
    serving,
)
from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.index.options import Options
from sparkwheels.util import files


def hosts(work: Path) -> Rows:
    """Install from a network namespace whose only link leads to the index."""
    options = Options(host="0.0.0.0", upstream="off", url="http://10.0.0.1:8080")
    with second_host() as there, serving(home := Home(work / "home"), options) as (_, client):
        pip = shlex.split(index.install_line(home, "bench"))
        dependency = make_wheel(work, "dependency", "1", [])
        for step, version in enumerate(["1+sm121a.bbb", "1+sm121a.aaa", "1+sm121a.bbb"]):
            if step < 2:
                release = publish(client, [make_wheel(work, "a", version, [])], [dependency])
                client.mirror(release, {dependency: files.sha256(dependency)})
            else:
                client.rollback("bench", parse_cpu())
            for line in (pip, ["uv", *pip[:7], pip[-1]]):
                assert install(work / line[0], line, there) == {"a": version, "dependency": "1"}
    yield "a second host follows A, B, A, offline", "with pip and with uv"

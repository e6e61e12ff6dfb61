import json
import subprocess

import pytest

from desk import HELLO, actions, started
from sparkwheels.image import naming


def layers(program, tag):
    [image] = json.loads(subprocess.check_output([program, "image", "inspect", tag]))
    return image["RootFS"]["Layers"]


@pytest.mark.parametrize("program", ["docker", "podman"])
def test_build_and_image(desk, home, tmp_path_factory, program):
    desk.engine = started(program, home, tmp_path_factory).name
    desk.profile(f'{HELLO}[image.env]\nODD = "a $HOME \\"b\\""')
    tags = []
    try:
        first = desk.run("wheels.all")
        tags += desk.run("image.build")["tags"]
        assert tags == [naming.tag("demo", first["release"]), naming.tag("demo")]
        run = [program, "run", "--rm", "--network=none", tags[0], "sh", "-c", 'hello; echo "$ODD"']
        assert subprocess.check_output(run, text=True) == 'hello\na $HOME "b"\n'

        desk.write("hello/hello/more.py", "")
        desk.run("wheels.all")
        second = desk.run("image.build")
        tags += second["tags"]
        assert [check["passed"] for check in second["checks"]] == [True, True]
        old, new = layers(program, tags[0]), layers(program, naming.tag("demo"))
        assert old[:-1] == new[:-1]
        assert old[-1] != new[-1]
    finally:
        subprocess.run([program, "rmi", *set(tags)], capture_output=True)


def test_a_kernel_is_compiled_once_and_audited(desk, home, tmp_path_factory):
    desk.engine = started("docker", home, tmp_path_factory).name
    desk.copy("one_kernel")
    profile = '[components.kernel]\npath = "one_kernel"\nimports = []\n'
    desk.profile(profile)
    first = desk.run("wheels.all")
    assert first["audit"]["wheels"]["one-kernel"]["compiled"] == {"sm_121a": 1}
    assert first["compiles"]["ccache_misses"] >= 1

    desk.profile(f'{profile}version = "2.0"')
    bumped = desk.run("wheels.all")
    assert actions(bumped) == {"kernel": "built"}
    assert bumped["compiles"]["ccache_hits"] >= 1

    desk.profile(f'{profile}env = {{ TORCH_CUDA_ARCH_LIST = "7.5" }}')
    done = desk.attempt("wheels.all")
    assert done.returncode == 1
    assert "the audit failed" in done.stderr
    assert "libkernel.so" in done.stderr

    desk.write("one_kernel/kernel.cu", "\n__global__ void f() { oops(); }\n")
    assert 'kernel.cu(2): error: identifier "oops"' in desk.attempt("wheels.all").stderr

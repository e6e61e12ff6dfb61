"""The `ptx` setting on any project's wheel, with NVIDIA's real ptxas and cuobjdump."""

import ctypes
import io
import os
import struct
import subprocess
from zipfile import ZipFile

import pytest

from audit.samples import audit, fatbin, image, library, made_by, tool
from packageserver import PackageServer
from recipes.ptx_samples import TAG, offer_tools, wrapped_library
from sparkwheels.builder.budget import GIB, Budget
from sparkwheels.core.fatbin import pack_fatbin, read_entries
from sparkwheels.core.platforms import parse_archs
from sparkwheels.recipes import configure
from sparkwheels.recipes.ptx import rewrite, tools_to_lock
from sparkwheels.recipes.ptx.library import CannotMove, fatbins_of, replace_fatbins
from sparkwheels.recipes.ptx.scan import find_ptx_fatbins
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.workflows import pipeline
from sparkwheels.workflows.pins.locking import current_lock
from sparkwheels.workflows.project import Project

TOO_NEW = "compute_80@9.2"


def entries_of(data):
    return [list(read_entries(io.BytesIO(data), span)) for span in fatbins_of(data)]


def fatbin_of_ptx(text, *flags):
    argv = (tool("fatbinary"), "-64", "--create=out", *flags, "--image3=kind=ptx,sm=80,file=in")
    return made_by(*argv, files={"in": text})


@pytest.mark.parametrize("compression", ["none", "speed", "size"])
def test_lowering_changes_the_version_and_nothing_else(compression):
    flags = (f"--compress-mode={compression}", "--cmdline=-O2 -maxrregcount=40", "--ident=a.cu")
    original = fatbin_of_ptx(image(TOO_NEW), *flags)
    [[entry]] = entries_of(original)
    assert pack_fatbin([entry]) == original
    [[lowered]] = entries_of(pack_fatbin([entry.with_ptx_version((9, 0))]))
    assert (entry.ptx_version, lowered.ptx_version) == ((9, 2), (9, 0))
    assert lowered.image() == entry.image().replace(b".version 9.2", b".version 9.0")
    assert lowered.ptxas_options == ["-O2", "-maxrregcount=40"]


@pytest.mark.parametrize(
    ("images", "gpus", "loadable", "expected"),
    [
        (f"{TOO_NEW} sm_80", "12.1a", (9, 0), [({"12.1a": 0}, ())]),
        (f"{TOO_NEW} sm_90", "9.0a 12.1a", (9, 0), [({"12.1a": 0}, (1,))]),
        (f"{TOO_NEW} compute_90@9.2", "8.9 12.1a", (9, 0), [({"8.9": 0, "12.1a": 1}, ())]),
        ("compute_80", "12.1a", (0, 0), [({"12.1a": 0}, ())]),
        ("compute_80", "12.1a", (9, 0), []),
        (f"{TOO_NEW} sm_120", "12.1a", (0, 0), []),
        ("compute_90a@9.2", "12.1a", (0, 0), []),
    ],
)
def test_only_the_ptx_that_a_gpu_would_get_is_rewritten(images, gpus, loadable, expected):
    data = fatbin(images)
    [entries] = entries_of(data)
    # fatbinary may put the images in another order than it was given them.
    sms = [f"{'compute' if e.ptx_version else 'sm'}_{e.arch.sm[3:]}" for e in entries]
    given = [[name.partition("@")[0] for name in images.split()].index(sm) for sm in sms]
    assert expected == [
        ({str(gpu): given[row] for gpu, row in found.ptx_for}, tuple(given[r] for r in found.kept))
        for found in find_ptx_fatbins("a.fatbin", data, parse_archs(gpus), loadable)
    ]


def loaded_fatbins(path, count):
    """What each wrapper points at, once the system's loader has mapped the library."""
    loaded = ctypes.CDLL(str(path))
    found = []
    for number in range(count):
        address = (ctypes.c_uint64 * 2).in_dll(loaded, f"wrapper{number}")[1]
        [size] = struct.unpack("<8xQ", ctypes.string_at(address, 16))
        found.append(ctypes.string_at(address, 16 + size))
    return found


def test_a_fatbin_that_fits_changes_no_other_byte(tmp_path):
    data, new = wrapped_library(fatbin("sm_80 sm_90"), fatbin("sm_120")), fatbin("sm_121a")
    span = fatbins_of(data)[0]
    result = replace_fatbins(data, {span: new})
    assert (result[: span.start], result[span.end :]) == (data[: span.start], data[span.end :])
    (tmp_path / "a.so").write_bytes(result)
    assert loaded_fatbins(tmp_path / "a.so", 2) == [new, fatbin("sm_120")]


@pytest.mark.parametrize("relocations", ["nopack-relative-relocs", "pack-relative-relocs"])
def test_a_fatbin_that_does_not_fit_is_moved_whole(tmp_path, relocations):
    flags = ("-Wl,--build-id", f"-Wl,-z,{relocations}")
    data = wrapped_library(fatbin(TOO_NEW), fatbin("sm_120"), flags=flags)
    new = fatbin("sm_90a sm_121a")
    moved = replace_fatbins(data, {fatbins_of(data)[0]: new})
    assert list(map(pack_fatbin, entries_of(moved))) == [new, fatbin("sm_120")]
    (tmp_path / "a.so").write_bytes(moved)
    subprocess.run(["strip", "-o", tmp_path / "stripped.so", tmp_path / "a.so"], check=True)
    for name in ("a.so", "stripped.so"):  # An image may strip it.
        assert loaded_fatbins(tmp_path / name, 2) == [new, fatbin("sm_120")]


def test_a_fatbin_with_no_wrapper_is_not_moved():
    data = library(fatbin(TOO_NEW))
    with pytest.raises(CannotMove):
        replace_fatbins(data, {fatbins_of(data)[0]: fatbin("sm_121a")})


@pytest.mark.parametrize(("driver", "cuda"), [(580, "13.0"), (594, "13.1"), (595, "13.2")])
def test_jit_locks_the_drivers_own_ptxas(driver, cuda):
    assert str(tools_to_lock("jit", driver, None)["ptxas"]) == f"nvidia-cuda-nvcc=={cuda}.*"


def test_a_driver_older_than_the_tools_is_refused():
    with pytest.raises(BadInput, match="needs driver 580 or newer, and the profile says 570"):
        tools_to_lock("native", 570, None)


def test_ptx_is_not_in_the_key_where_nothing_is_taken_from_a_wheel():
    table = {"recipe": "vllm", "sdist": "vllm==1.0", "externals": "compile"}
    plain, inheriting = configure(table), configure(table | {"ptx": "Native"})
    assert inheriting.settings() == plain.settings()
    assert inheriting.metadata_settings() == plain.metadata_settings()


@pytest.fixture
def repack(workspace, monkeypatch):
    """Build a wheel of these members through the `release` recipe, in this process."""
    with PackageServer() as index:
        offer_tools(index)
        index.add_wheel("cuda-toolkit", "13.0.0")
        index.add_wheel("ninja", "1.0")
        monkeypatch.chdir(workspace.root)

        def repack(members, mode, arch="12.1a"):
            index.add_wheel("demo", "1.0", members, tag=TAG)
            workspace.profile(f"""
                arch = "{arch}"
                upstream_index = "{index.url}"
                components.demo = {{ wheel = "demo==1.0", ptx = "{mode}" }}
                components.unbuilt = {{ recipe = "cuda-home" }}
            """)
            request = pipeline.BuildRequest(Budget(2, 4 * GIB), only=["demo"])
            return pipeline.run(Project.open("demo", "host"), request).results["demo"]

        yield repack


@pytest.mark.network
def test_native_serves_every_arch_from_libraries_and_loose_fatbins(repack):
    limited = fatbin_of_ptx(image(TOO_NEW), "--cmdline=-maxrregcount=40")
    members = {
        "demo/a.so": wrapped_library(limited, fatbin(f"{TOO_NEW} sm_90")),
        "demo/b.fatbin": limited,
        "demo/untouched.so": wrapped_library(fatbin("sm_90 sm_120")),
    }
    result = repack(members, "native", "9.0a 12.1a")
    report = audit(result.path, arch="9.0a 12.1a")
    assert report.findings == ()
    assert {found.path: found.compiled for found in report.wheels[0].libraries} == {
        "demo/a.so": {"sm_90": 1, "sm_90a": 1, "sm_121a": 2},
        "demo/b.fatbin": {"sm_90a": 1, "sm_121a": 1},
        "demo/untouched.so": {"sm_90": 1, "sm_120": 1},
    }
    with ZipFile(result.path) as wheel:
        assert wheel.read("demo/untouched.so") == members["demo/untouched.so"]
        [cubins] = entries_of(wheel.read("demo/b.fatbin"))
    assert all(b"-maxrregcount 40" in cubin.image() for cubin in cubins)  # ptxas notes its options.


@pytest.mark.network
@pytest.mark.parametrize("kind", ["ptx", "ptx-libraries"])
def test_a_flipped_bit_in_a_kept_part_never_reaches_a_wheel(repack, home, kind):
    members = {"demo/a.so": wrapped_library(fatbin(TOO_NEW))}
    right = repack(members, "native").wheel.sha256
    [part] = home.parts.glob(f"{kind}-{'?' * 24}")
    damaged = bytearray(part.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    for finished in (home.wheels, home.index, *home.parts.glob("ptx-libraries-*")):
        files.remove(finished)
    part.write_bytes(damaged)
    assert repack(members, "native").wheel.sha256 == right


@pytest.mark.network
def test_ptx_that_the_drivers_toolkit_refuses_is_never_kept(repack, home):
    text = image(TOO_NEW).replace(b"ret;", b"instruction.from.the.future; ret;")
    with pytest.raises(Failure, match=r"ptx/kernels-\w+\.sm_121a\.ptx") as refusal:
        repack({"demo/kernels.so": wrapped_library(fatbin_of_ptx(text))}, "jit")
    assert 'ptx = "native"' in refusal.value.hint
    assert os.listdir(home.parts) == []


@pytest.mark.network
def test_a_result_that_cannot_be_moved_is_refused_by_name(repack):
    with pytest.raises(Failure, match=r"demo/odd\.so: its new kernels need more room"):
        repack({"demo/odd.so": library(fatbin(TOO_NEW))}, "native")


@pytest.mark.network
def test_cuobjdump_stops_a_library_that_was_rewritten_wrongly(repack, monkeypatch):
    def damage_an_image(data, replacements):
        damaged = {span: new[:-200] + bytes(200) for span, new in replacements.items()}
        return replace_fatbins(data, damaged)

    monkeypatch.setattr(rewrite, "replace_fatbins", damage_an_image)
    with pytest.raises(Failure, match=r"(?s)cuobjdump.*demo/a\.so"):
        repack({"demo/a.so": wrapped_library(fatbin(TOO_NEW))}, "native")


@pytest.mark.parametrize(
    ("name", "mode"), [("quick", "jit"), ("core", "native"), ("spark", "native")]
)
def test_the_shipped_profiles_lock_their_tools_and_accept_no_finding(name, mode):
    project = Project.open(name, offline=True)
    assert project.profile.components["vllm"].ptx == mode
    assert not project.profile.audit.accept
    assert {"ptxas", "cuobjdump"} <= current_lock(project, locked=True).components[
        "vllm"
    ].inputs.keys()

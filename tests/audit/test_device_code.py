"""Verdicts on device code, and the findings that follow from them."""

import io
import re
import subprocess
from collections import Counter
from importlib.metadata import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from audit.samples import audit, fatbin, ids, image, library, made_by, tool, wheel
from sparkwheels.audit import Policy, unloadable_libraries
from sparkwheels.audit.binary import read_binary
from sparkwheels.core.platforms import parse_archs
from sparkwheels.util.errors import Failure

MARLIN = ("_ZN6marlin6MarlinILi1EEEvv",)
JIT_MODULE = "flashinfer_jit_cache/jit_cache/norm/norm.so"
SOURCE = b"__global__ void a(int *x) { *x = 1; }\n__global__ void b(int *x) { *x = 2; }\n"
ON_A_SPARK = {
    "native": ["sm_121a", "sm_121", "sm_120", "sm_120f", "sm_120 compute_80@9.2"],
    "jit": ["compute_80", "compute_121", "compute_121a", "compute_120f", "sm_80 compute_80@9.0"],
    "too_new": ["compute_80@9.1", "sm_80 compute_80@9.2", "compute_80@9.9"],
    "unloadable": [
        *("sm_120a", "sm_75", "sm_89", "sm_90", "sm_100f", "sm_110"),
        *("compute_90a", "compute_120a", "compute_100f"),
    ],
}


@pytest.mark.parametrize(
    ("names", "verdict"), [(x, verdict) for verdict, cases in ON_A_SPARK.items() for x in cases]
)
def test_what_a_spark_makes_of_a_library(tmp_path, names, verdict):
    report = audit(wheel(tmp_path, {"demo/a.so": library(fatbin(names))}))
    (only,) = report.wheels[0].libraries[0].on["12.1a"].each
    assert only.verdict == verdict
    expected = {"too_new": ["ptx-too-new:demo/a.so"], "unloadable": ["unloadable:demo/a.so"]}
    assert ids(report) == expected.get(verdict, [])


@pytest.mark.parametrize("name", ["sm_121a", "sm_121", "sm_120", "sm_120f", "sm_120a", "sm_100a"])
def test_a_loose_cubin_has_the_verdict_of_its_architecture(tmp_path, name):
    report = audit(wheel(tmp_path, {"demo/a.cubin": image(name)}))
    native = name in ON_A_SPARK["native"]
    assert report.wheels[0].kernels("12.1a").native == native
    assert ids(report) == ([] if native else ["no-kernels:demo"])


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_the_reader_agrees_with_cuobjdump_on_what_nvcc_links(tmp_path, mode):
    codes = ["arch=compute_120f,code=sm_120f", "arch=compute_80,code=[sm_80,compute_80]"]
    flags = [f"--compress-mode={mode}", *(f"-gencode={code}" for code in codes)]
    flags += [] if mode == "none" else ["-Xfatbin=-compress-all"]
    argv = (tool("nvcc"), "-shared", "-Xcompiler=-fPIC", "-cudart=none", *flags, "-o", "out")
    (path := tmp_path / "a.so").write_bytes(made_by(*argv, "a.cu", files={"a.cu": SOURCE}))
    (cuobjdump,) = (x for x in files("nvidia-cuda-cuobjdump") if x.name == "cuobjdump")
    listing = subprocess.check_output([cuobjdump.locate(), path], text=True)
    listed = re.findall(r"Fatbin (elf|ptx) code:\s+=+\s+arch = (\w+)", listing)
    (images,) = read_binary(io.BytesIO(path.read_bytes())).fatbins  # Linking adds an empty one.
    assert {("ptx" if x.ptx else "elf", x.arch.sm) for x in images} == set(listed)
    assert Counter(x.kernels for x in images) == {2: 3}


def test_a_fatbin_without_kernels_rescues_no_library(tmp_path):
    built = wheel(tmp_path, {"demo/a.so": library(fatbin("sm_121a", ()), fatbin("sm_75"))})
    with pytest.raises(Failure, match=r"demo/a\.so has no kernel that sm_121a can load.*sm_75"):
        audit(built).raise_if_failed()


def test_a_library_may_also_hold_code_for_other_gpus(tmp_path):
    members = {"demo/a.so": library(fatbin("sm_90a"), fatbin("sm_121a"))}
    report = audit(wheel(tmp_path, members))
    assert report.ok
    counts = report.brief()["wheels"]["demo"]["kernels"]["12.1a"]
    assert counts == {"native": 1, "jit": 0, "too_new": 0, "unloadable": 1}


def test_a_wheel_with_no_device_code_passes(tmp_path):
    report = audit(wheel(tmp_path, {"demo/a.py": "", "demo/a.so": library(fatbin("sm_75", ()))}))
    assert (report.ok, report.driver_needed) == (True, None)


def test_each_arch_needs_kernels_but_not_from_each_library(tmp_path):
    hopper = {"demo/hopper.so": library(fatbin("sm_90a"))}
    assert ids(audit(wheel(tmp_path, hopper), arch="9.0a 12.1a")) == ["no-kernels:demo"]
    both = wheel(tmp_path, {**hopper, "demo/spark.so": library(fatbin("sm_121a"))})
    assert audit(both, arch="9.0a 12.1a").ok
    assert unloadable_libraries(both, parse_archs("12.1a")) == ["demo/hopper.so"]


def test_the_driver_decides_what_is_too_new(tmp_path):
    ptx = wheel(tmp_path, {"demo/a.so": library(fatbin("compute_80@9.2"))})
    assert (audit(ptx).ok, audit(ptx).driver_needed) == (False, 595)
    assert audit(ptx, driver=595).ok
    assert unloadable_libraries(ptx, parse_archs("12.1a")) == []
    native = wheel(tmp_path, {"demo/a.so": library(fatbin("sm_121a"))})
    assert ids(audit(native, driver=570)) == ["driver-too-old:demo/a.so"]


@pytest.mark.parametrize(
    ("names", "present"),
    [("sm_121a", True), ("compute_80", True), ("compute_80@9.2", False), ("sm_80", False)],
)
def test_a_required_family_must_load(tmp_path, names, present):
    members = {"demo/a.so": library(fatbin("sm_121a"), fatbin(names, MARLIN))}
    found = ids(audit(wheel(tmp_path, members), policy=Policy(require=("Marlin", "NVFP4"))))
    assert "missing-family:nvfp4" in found
    assert ("missing-family:marlin" not in found) == present


@pytest.mark.parametrize(("generation", "ok"), [("120", True), ("100", False)])
def test_a_kernel_for_another_generation_is_not_the_family(tmp_path, generation, ok):
    symbol = f"_ZN7cutlass_GemmUniversal_MainloopSm{generation}_float_e2m1_t_float_ue4m3_t"
    built = wheel(tmp_path, {"demo/a.so": library(fatbin("sm_121a", (symbol,)))})
    assert audit(built, policy=Policy(require=("nvfp4",))).ok == ok


def test_xqa_is_known_by_the_name_that_nvcc_gives_a_static_kernel(tmp_path):
    source = b"static __global__ void kernel_mha(int *x) {} void f() { kernel_mha<<<1, 1>>>(0); }"
    code = made_by(
        tool("nvcc"), "-fatbin", "-arch=sm_121a", "-o", "out", "a.cu", files={"a.cu": source}
    )
    built = wheel(tmp_path, {"demo/a.so": library(code)})
    assert audit(built, policy=Policy(require=("flashinfer-xqa",))).ok


def test_a_jit_cache_needs_a_module_with_kernels(tmp_path):
    def found(members, **more):
        return ids(audit(wheel(tmp_path, members, "flashinfer-jit-cache", **more)))

    empty = ["empty-jit-cache:flashinfer-jit-cache"]
    assert found({"flashinfer_jit_cache/__init__.py": ""}) == empty
    assert found({JIT_MODULE: b""}) == found({JIT_MODULE: library(fatbin("sm_121a", ()))}) == empty
    assert found({JIT_MODULE: library(fatbin("sm_121a"))}) == []
    assert found({}, requires=["flashinfer-jit-cache-sm121a"]) == []


def test_nvidias_cubins_for_other_gpus_are_only_noted(tmp_path):
    report = audit(wheel(tmp_path, {"c/a.cubin": image("sm_100a")}, "flashinfer-cubin"))
    assert report.ok
    assert "no cubin for sm_121a" in report.notes[0]


def test_a_profile_accepts_only_what_it_names(tmp_path):
    members = {
        "demo/a.so": library(fatbin("compute_80@9.2")),
        "demo/b.so": library(fatbin("sm_80")),
    }
    built = wheel(tmp_path, members)
    accept = {"ptx-too-new:*": "inherited", "tag:gone": "stale"}
    report = audit(built, policy=Policy(accept=accept))
    assert [finding.accepted for finding in report.findings] == ["inherited", None]
    assert not report.ok
    assert "'tag:gone', which matches no finding" in report.notes[0]
    report = audit(built, policy=Policy(accept={**accept, "unloadable:demo/b.so": "unused"}))
    report.raise_if_failed()
    assert report.brief()["driver_needed"] == 595


@pytest.mark.parametrize(
    ("table", "message"),
    [({"require": ["marlinn"]}, "Did you mean 'marlin'"), ({"accept": {"tag:a": " "}}, "say why")],
)
def test_a_bad_policy_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        Policy(**table).check_families(["marlin"])


@pytest.mark.parametrize("kind", ["library", "fatbin", "cubin"])
def test_a_cut_file_fails_the_audit(tmp_path, kind):
    code = fatbin("sm_121a")
    data = {"library": library(code), "fatbin": code, "cubin": image("sm_121a")}[kind]
    built = wheel(tmp_path, {"demo/a": data[: len(data) // 2]})
    assert ids(audit(built)) == ["unreadable:demo/a"]


@pytest.mark.parametrize("kind", ["library", "fatbin", "cubin"])
def test_damaged_code_is_read_or_reported(kind):
    code = fatbin("sm_121a compute_80")
    whole = {"library": library(code), "fatbin": code, "cubin": image("sm_121a")}[kind]
    places = st.one_of(st.integers(4, 160), st.integers(-900, -1), st.integers(4, len(whole) - 1))

    @given(st.dictionaries(places, st.sampled_from([0, 1, 0x7F, 0xFF]), min_size=1, max_size=30))
    def holds(changes):
        data = bytearray(whole)
        for place, value in changes.items():
            data[place] = value
        binary = read_binary(io.BytesIO(data))
        assert not (binary.unreadable and binary.fatbins)

    holds()

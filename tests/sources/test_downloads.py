"""Packages and other files: pinned by hash, kept, and fetched from a server that misbehaves."""

import hashlib
import random

import pytest

from gitserver import Loopback, read_files, reply
from packageserver import PackageServer
from sparkwheels.core.pins import PackagePin
from sparkwheels.sources import (
    Vault,
    redact_url,
    select_sdist,
    select_wheel,
    select_wheels,
    upstream,
)
from sparkwheels.sources.access import Access
from sparkwheels.sources.web import Web
from sparkwheels.util.errors import BadInput, Failure, Unreachable

DATA = random.Random(0).randbytes(400_000)
DIGEST = hashlib.sha256(DATA).hexdigest()


@pytest.mark.parametrize("speaks_json", [True, False], ids=["json", "html"])
@pytest.mark.parametrize("lists_hashes", [True, False], ids=["hashes", "no hashes"])
def test_a_requirement_is_pinned_to_the_newest_version_that_suits(home, speaks_json, lists_hashes):
    with PackageServer(speaks_json=speaks_json, lists_hashes=lists_hashes) as index:
        index.add_wheel("My.Pkg", "1.9")
        names = [index.add_wheel("My.Pkg", "1.10"), index.add_sdist("My.Pkg", "1.10")]
        index.add_wheel("My.Pkg", "1.10", tag="cp312-cp312-win_amd64")
        index.add_wheel("My.Pkg", "1.11")
        index.yank("My.Pkg", "1.11")
        index.add("My.Pkg", "my_pkg-1.12.tar.gz", b"", requires_python=">=4")
        index.add_wheel("My.Pkg", "2.0rc1")
        vault = Vault(home, index.url)
        hashes = {n: hashlib.sha256(index.files[f"/files/{n}"]).hexdigest() for n in names}
        assert vault.pin_package("my_pkg") == PackagePin(
            name="my-pkg", version="1.10", files=hashes
        )
        assert vault.pin_package("MY-PKG==1.11").version == "1.11"
        assert list(map(str, vault.versions("my-pkg"))) == ["1.9", "1.10", "2.0rc1"]


def test_an_unknown_version_or_package_is_explained(index, vault):
    index.add_sdist("hello", "1.0")
    with pytest.raises(BadInput, match=r"hello==2: .* no such version") as error:
        vault.pin_package("hello==2")
    assert error.value.hint == "The newest are 1.0."
    with pytest.raises(Failure, match="has no such package"):
        vault.pin_package("helo")


def test_an_sdist_outlives_its_index(index, home, vault, tmp_path):
    index.add_sdist("hello", "1.0", {"hello.py": "one\n"})
    sdist = select_sdist(vault.pin_package("hello"))
    vault.fetch_all([sdist])
    index.stop()
    Vault(home, offline=True).lay_out(sdist, tmp_path / "tree")
    assert read_files(tmp_path / "tree")["hello.py"] == b"one\n"


def test_a_damaged_sdist_is_fetched_again(index, vault, tmp_path):
    index.add_sdist("hello", "1.0", {"hello.py": "one\n"})
    kept = vault.file(sdist := select_sdist(vault.pin_package("hello")))
    kept.unlink()
    kept.write_bytes(b"rot")
    vault.lay_out(sdist, tmp_path / "tree")
    assert read_files(tmp_path / "tree")["hello.py"] == b"one\n"


def test_a_damaged_download_is_never_handed_out(index, vault):
    pin = vault.pin_url(index.put("/llvm.bin", DATA))
    kept = vault.file(pin)
    kept.chmod(0o644)
    kept.write_bytes(DATA[::-1])
    assert vault.file(pin).read_bytes() == DATA


def test_lost_and_changed_files_are_listed_at_once_and_the_rest_kept(index, vault, cold):
    for name in ("lost", "changed", "fine"):
        index.add_wheel(name, "1.0")
    index.add_wheel("lost", "2.0")
    pins = [vault.pin_package(f"{name}==1.0") for name in ("lost", "changed", "fine")]
    lost, changed, fine = select_wheels(pins, "aarch64", "3.12")
    url = vault.pin_url(index.put("/llvm.bin", DATA))
    index.remove("lost", "1.0")
    index.put(f"/files/{changed.filename}", b"other")
    del index.files["/llvm.bin"]
    with pytest.raises(Failure) as error:
        cold.fetch_all([lost, changed, fine, url], {url: "triton"})
    lines = error.value.message.splitlines()
    assert lines[0].startswith(f"triton: {url.url}: ") and "404" in lines[0]
    assert lines[1] == f"{lost.filename}: {index.url} no longer lists it"
    assert lines[2].startswith(f"{changed.filename}: wrong sha256: expected {changed.sha256}")
    assert [cold.has(source) for source in (lost, changed, fine)] == [False, False, True]


def test_a_busy_server_is_outlasted(index, vault):
    index.faults["/a.bin"] = [403, 429, 500, 503]
    assert vault.pin_url(index.put("/a.bin", DATA)).sha256 == DIGEST


def test_a_cut_download_resumes(index, vault):
    index.faults["/a.bin"] = ["cut", "cut"]
    pin = vault.pin_url(index.put("/a.bin", DATA), DIGEST)
    assert vault.file(pin).read_bytes() == DATA
    assert index.bytes_sent < 1.4 * len(DATA)


def test_the_next_run_carries_on_where_a_failed_one_stopped(index, home):
    url = index.put("/a.bin", DATA)
    index.faults["/a.bin"] = ["cut", *[503] * 6]
    with pytest.raises(Unreachable, match="503"):
        Vault(home).pin_url(url, DIGEST)
    Vault(home).pin_url(url, f"sha256:{DIGEST.upper()}")
    assert index.bytes_sent < 1.2 * len(DATA)


def test_a_download_stops_at_its_listed_size(index, vault, home):
    index.add_wheel("endless", "1")
    wheel = select_wheel(vault.pin_package("endless"), "x86_64", "3.12")
    index.put(f"/files/{wheel.filename}", DATA)
    with pytest.raises(Failure, match="sends more than"):
        vault.file(wheel)
    assert not list(vault.downloads.partial.iterdir())


def test_a_page_has_a_limit_and_is_asked_for_again_if_it_breaks_off(index, vault, monkeypatch):
    url = index.put("/page", DATA)
    index.faults["/page"] = ["cut"]
    assert vault.web.get(url, "*/*").content == DATA
    monkeypatch.setattr("sparkwheels.sources.web.MAX_PAGE_BYTES", len(DATA) - 1)
    with pytest.raises(Failure, match="sends a page of over"):
        vault.web.get(url, "*/*")


@pytest.mark.parametrize("netrc", [True, False])
def test_netrc_is_read_only_where_it_is_allowed(netrc, tmp_path, monkeypatch):
    logins = []

    class Redirecting(Loopback):
        def answer(self, request):
            logins.append(bool(request.headers["Authorization"]))
            reply(request, 200 if request.path == "/b" else 302, b"", {"Location": "/b"})

    (tmp_path / "netrc").write_text("machine 127.0.0.1 login ada password s3cr3t\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with Redirecting() as server:
        Web(Access(), netrc=netrc).check_exists(f"{server.root_url}/a")
    assert logins == [netrc, netrc]


def test_a_dead_index_is_reported_in_a_few_lines(index, vault, cold):
    for number in range(12):
        index.add_wheel(f"p{number}", "1")
    wheels = [select_wheel(vault.pin_package(f"p{n}"), "x86_64", "3.12") for n in range(12)]
    index.stop()
    with pytest.raises(Unreachable, match=r"each of 7 more files: .*Connection refused"):
        cold.fetch_all(wheels)


def test_credentials_open_an_index_and_are_kept_nowhere(home):
    with PackageServer(login=("ada", "s3cr3t")) as index:
        index.add_sdist("hello", "1.0")
        vault = Vault(home, index.with_login(index.url))
        vault.file(select_sdist(pin := vault.pin_package("hello")))
        url = vault.pin_url(index.with_login(index.put("/a.bin", b"a")) + "?token=s3cr3t")
        with pytest.raises(Failure) as missing:
            vault.pin_package("other")
        with pytest.raises(Unreachable, match="401"):
            Vault(home, index.url).pin_package("hello")
    assert "s3cr3t" not in repr([pin, url, missing.value.message, read_files(home.root)])


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("https://ada:p@ss@example.org/a.git", "https://example.org/a.git"),
        ("HTTPS://token@example.org/a@b", "HTTPS://example.org/a@b"),
        ("https://ada:b64/token@example.org/a.git", "https://example.org/a.git"),
        ("https://example.org:8443/a@v1/b.tgz", "https://example.org:8443/a@v1/b.tgz"),
        ("https://example.org/a?private_token=x&ref=1", "https://example.org/a?ref=1"),
        ("ssh://git:pw@example.org/a.git", "ssh://git@example.org/a.git"),
        ("git@example.org:team/a.git", "git@example.org:team/a.git"),
    ],
)
def test_public_urls(written, shown):
    assert redact_url(written) == shown


def test_each_target_gets_the_wheel_that_pip_would_take():
    tags = [
        "py3-none-any",
        "cp38-abi3-manylinux2014_aarch64",
        "cp312-cp312-manylinux_2_28_aarch64",
        "cp313-cp313-manylinux_2_41_aarch64",
    ]
    pin = PackagePin(name="a", version="1", files={f"a-1-{tag}.whl": DIGEST for tag in tags})
    targets = [("x86_64", "3.12"), ("aarch64", "3.13"), ("aarch64", "3.12")]
    chosen = [select_wheel(pin, *target).filename for target in targets]
    chosen.append(select_wheel(pin, "aarch64", "3.13", glibc="2.41").filename)
    assert chosen == list(pin.files)


def test_every_package_that_lacks_the_platform_is_named():
    markers = {"a": "", "b": "python_version < '3.13'", "c": "platform_machine == 'x86_64'"}
    pins = [
        PackagePin(
            name=n, version="1", marker=m, files={f"{n}-1-py3-none-linux_x86_64.whl": DIGEST}
        )
        for n, m in markers.items()
    ]
    with pytest.raises(Failure, match=r"on aarch64 .*: a 1, b 1$"):
        select_wheels(pins, "aarch64", "3.12")


def test_the_default_index_is_uv_s_then_pip_s_and_never_ours(monkeypatch, tmp_path):
    (tmp_path / "pip.conf").write_text(
        "\ufeff[global]\r\nindex-url = http://127.0.0.1:1/simple\r\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_CONFIG_FILE", "/dev/null")
    for name in ("UV_INDEX_URL", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_DEFAULT_INDEX", "mirror=http://127.0.0.1:2/simple")
    assert upstream.default_index() == "http://127.0.0.1:2/simple/"
    monkeypatch.setenv("SPARKWHEELS_INDEX_URL", "http://127.0.0.1:2")
    assert upstream.default_index() == "http://127.0.0.1:1/simple/"

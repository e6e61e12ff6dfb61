"""What was pinned once can be laid out for ever, whatever upstream does."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gitserver import GitServer, read_files, write_files
from sparkwheels.core.pins import SubmodulePin
from sparkwheels.sources import Vault, tree_digest
from sparkwheels.util.errors import BadInput, Unreachable


@pytest.fixture
def tree(tmp_path_factory):
    def lay_out(vault, pin):
        vault.lay_out(pin, destination := tmp_path_factory.mktemp("tree"))
        assert not list(destination.rglob(".git"))
        return read_files(destination)

    return lay_out


@pytest.fixture
def hello(forge):
    repository = forge.repository("team/hello", {"hello.py": "one\n"})
    repository.tag("v1.0")
    return repository


@pytest.fixture
def nested(forge):
    """A project with a submodule that has one of its own, given by a relative URL."""
    inner = forge.repository("vendor/inner", {"inner.h": "inner\n"})
    cutlass = forge.repository("vendor/cutlass", {"gemm.h": "gemm\n"})
    cutlass.add_submodule("inner", inner, url="../inner.git")
    top = forge.repository("team/top", {"top.py": "top\n"})
    top.add_submodule("3rdparty/cutlass", cutlass)
    return top, cutlass, inner


def test_every_kind_of_ref_resolves_to_its_commit(hello, vault):
    first = hello.head
    second = hello.commit({"hello.py": "two\n"})
    hello.pull_request(7, {"hello.py": "three\n"})
    expected = {
        "v1.0": first,
        "refs/tags/v1.0": first,
        "main": second,
        "HEAD": second,
        first[:9]: first,
        first.upper(): first,
        "pull/7/head": hello.git("rev-parse", "refs/pull/7/head"),
    }
    assert {ref: vault.pin_git(hello.url, ref).commit for ref in expected} == expected


def test_a_mistyped_ref_names_the_nearest(hello, vault):
    with pytest.raises(BadInput, match=r"at v1\.1: there is no such branch") as error:
        vault.pin_git(hello.url, "v1.1")
    assert "v1.0" in error.value.hint


@pytest.mark.parametrize("fate", ["rewritten", "deleted", "unreachable"])
def test_a_pin_outlives_its_repository(forge, hello, home, vault, tree, fate):
    pin = vault.pin_git(hello.url, "v1.0")
    hello.commit({"hello.py": "other\n"}, "Rewritten", "--amend")
    hello.tag("v1.0")
    {"rewritten": hello.collect_garbage, "deleted": hello.delete, "unreachable": forge.stop}[fate]()
    forge.requests.clear()
    for later in (Vault(home), Vault(home, offline=True)):
        assert tree(later, pin) == {"hello.py": b"one\n"}
    assert forge.requests == []


@pytest.mark.parametrize("old", [False, True], ids=["today's server", "old server"])
def test_a_cold_vault_takes_the_commit_and_not_the_moved_tag(forge, hello, vault, cold, tree, old):
    forge.old = old
    pin = vault.pin_git(hello.url, "v1.0")
    hello.commit({"hello.py": "two\n"})
    hello.tag("v1.0")
    assert tree(cold, pin) == {"hello.py": b"one\n"}


def test_checkouts_hold_the_committed_bytes_whatever_the_settings(
    forge, vault, cold, tree, tmp_path, monkeypatch
):
    attributes = "*.py text eol=crlf ident\nkept.txt export-ignore\n*.bin filter=lfs\n"
    files = {"a.py": b"$Id$\n", "dos.txt": b"a\r\n", "kept.txt": b"k\n", "x.bin": b"\0"}
    repository = forge.repository("odd", {**files, "run": "#!/bin/sh\n"})
    (repository.path / "run").chmod(0o755)
    (repository.path / "link").symlink_to("a.py")
    repository.commit({".gitattributes": attributes})
    pin = vault.pin_git(repository.url, "main")
    warm = tree(vault, pin)
    settings = "[core]\nautocrlf=true\nsymlinks=false\nfileMode=false\n[filter.lfs]\nsmudge=false\n"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(write_files(tmp_path, {"rc": settings}) / "rc"))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "as in a hook"))
    more = {"run*": b"#!/bin/sh\n", "link": Path("a.py"), ".gitattributes": attributes.encode()}
    assert tree(cold, pin) == warm == files | more


def test_submodules_are_kept_at_every_depth(nested, vault, cold, tree):
    top, cutlass, inner = nested
    pin = vault.pin_git(top.url, "main")
    assert pin.submodules == (
        SubmodulePin(path="3rdparty/cutlass", url=cutlass.url, commit=cutlass.head),
        SubmodulePin(path="3rdparty/cutlass/inner", url=inner.url, commit=inner.head),
    )
    fresh = tree(cold, pin)
    for repository in nested:
        repository.delete()
    assert fresh["3rdparty/cutlass/inner/inner.h"] == b"inner\n"
    assert tree(vault, pin) == fresh


def test_a_submodule_is_replaced_even_when_its_own_repository_is_gone(forge, nested, vault, tree):
    top, cutlass, _ = nested
    fork = forge.repository("fork/cutlass", {"mxfp4.h": "fork\n"})
    cutlass.delete()
    pin = vault.pin_git(top.url, "main", {"3rdparty/cutlass/": (fork.url, fork.head)})
    assert set(tree(vault, pin)) == {".gitmodules", "top.py", "3rdparty/cutlass/mxfp4.h"}


def test_replacing_no_submodule_is_refused(nested, hello, vault):
    with pytest.raises(BadInput, match="has no submodule 3rdparty/cutlas") as error:
        vault.pin_git(nested[0].url, "main", {"3rdparty/cutlas": (hello.url, "main")})
    assert "3rdparty/cutlass" in error.value.hint


def test_submodules_that_a_build_does_not_need_are_left_out(nested, vault):
    nested[1].delete()
    assert vault.pin_git(nested[0].url, "main", only_submodules=["other"]).submodules == ()


def test_every_lost_submodule_is_named_when_pinning(forge, hello, nested, vault):
    top, cutlass, _ = nested
    top.add_submodule("hello", hello)
    hello.delete()
    lost = cutlass.head
    cutlass.rewrite({"gemm.h": "other\n"})
    with pytest.raises(Unreachable) as error:
        vault.pin_git(top.url, "main")
    first, second = error.value.message.splitlines()
    assert first.startswith(f"submodule 3rdparty/cutlass: {cutlass.url} at {lost}")
    assert second.startswith(f"submodule hello: {hello.url}")


def test_a_served_repository_cannot_name_a_local_submodule(forge, hello, vault):
    top = forge.repository("top", {"top.py": ""})
    top.add_submodule("inner", hello, url=str(hello.path))
    with pytest.raises(BadInput, match="is a path on this machine"):
        vault.pin_git(top.url, "main")


def test_a_lock_cannot_put_a_submodule_outside_the_tree(hello, vault, tmp_path):
    pin = vault.pin_git(hello.url, "main")
    outside = SubmodulePin(path="../outside", url=pin.url, commit=pin.commit)
    with pytest.raises(BadInput, match="outside the tree"):
        vault.lay_out(pin.model_copy(update={"submodules": (outside,)}), tmp_path / "a" / "tree")
    assert list((tmp_path / "a").iterdir()) == []


@pytest.mark.parametrize("old", [False, True], ids=["today's server", "old server"])
def test_all_lost_pins_are_listed_at_once(forge, hello, nested, vault, cold, old):
    forge.old = old
    top, cutlass, inner = nested
    fork = forge.repository("fork", {"a": "1"})
    pins = {vault.pin_git(r.url, "main"): r.path.stem for r in (hello, top, fork)}
    lost, lost_submodule = fork.head, cutlass.head
    head = fork.rewrite({"a": "2"})
    cutlass.rewrite({"gemm.h": "other\n"})
    inner.delete()
    with pytest.raises(Unreachable) as error:
        cold.fetch_all(pins, pins)
    first, second, third = error.value.message.splitlines()
    assert first.startswith(f"top: submodule 3rdparty/cutlass: {cutlass.url} at {lost_submodule}")
    assert second.startswith(f"top: submodule 3rdparty/cutlass/inner: {inner.url}")
    assert third.startswith(f"fork: {fork.url} at {lost}")
    assert third.endswith(f"main is now at {head}")
    assert "sources.import" in error.value.hint
    assert cold.has(next(iter(pins)))


def test_offline_asks_no_server(forge, hello, vault, cold):
    pin = vault.pin_git(hello.url, "main")
    forge.requests.clear()
    with pytest.raises(Unreachable, match="not in the vault, and this run is offline"):
        Vault(cold.home, offline=True).fetch_all([pin])
    assert forge.requests == []


@pytest.mark.parametrize("damage", ["flipped bit", "truncated", "missing"])
def test_a_damaged_commit_is_fetched_again(hello, home, vault, tree, damage):
    hello.commit({"big.txt": "".join(f"{n * n}\n" for n in range(3000))})
    pin = vault.pin_git(hello.url, "main")
    expected = tree(vault, pin)
    (pack,) = home.vault.rglob("*.pack")
    data = bytearray(pack.read_bytes())
    data[len(data) // 2] ^= 1
    pack.unlink()
    if damage != "missing":
        pack.write_bytes(data[:100] if damage == "truncated" else data)
    assert tree(vault, pin) == expected


def test_runs_that_fetch_one_commit_at_once_all_succeed(hello, vault, cold, tree):
    pin = vault.pin_git(hello.url, "main")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: Vault(cold.home).fetch_all([pin]), range(3)))
    assert tree(cold, pin) == {"hello.py": b"one\n"}


def test_upstream_state_follows_the_repository(hello, vault):
    tag, branch = vault.pin_git(hello.url, "v1.0"), vault.pin_git(hello.url, "main")
    second = hello.commit({"hello.py": "two\n"})
    assert vault.repositories.state(tag).state == "current"
    assert (vault.repositories.state(branch).state, vault.repositories.state(branch).head) == (
        "moved",
        second,
    )
    later = vault.pin_git(hello.url, "main")
    hello.rewrite({"hello.py": "three\n"})
    assert vault.repositories.state(later).state == "lost"
    hello.delete()
    assert vault.repositories.state(tag).state == "lost"


def test_a_lost_submodule_makes_its_pin_lost(nested, vault):
    pin = vault.pin_git(nested[0].url, "main")
    nested[2].rewrite({"inner.h": "other\n"})
    state = vault.repositories.state(pin)
    assert state.state == "lost"
    assert "3rdparty/cutlass/inner" in state.detail


def test_a_server_that_is_down_proves_no_loss(forge, hello, vault):
    pin = vault.pin_git(hello.url, "main")
    forge.stop()
    with pytest.raises(Unreachable, match="Failed to connect"):
        vault.repositories.state(pin)


@pytest.mark.parametrize(
    ("tag", "version"),
    [("v0.7.6.post1", "0.7.6.post1"), ("releases/2.1", "2.1"), ("mxfp4_v2", None), ("2024", None)],
)
def test_only_a_tag_that_is_a_version_describes_a_commit(hello, vault, tag, version):
    hello.commit({"hello.py": "two\n"})
    hello.tag(tag)
    assert vault.commits.version(vault.pin_git(hello.url, "main").commit) == version


def test_credentials_open_the_server_and_are_kept_nowhere(tmp_path, home, cold, tree, capfd):
    with GitServer(tmp_path / "private", login=("ada", "s3cr3t/#+")) as forge:
        inner = forge.repository("inner", {"inner.h": "inner\n"})
        top = forge.repository("top", {"top.py": "top\n"})
        top.add_submodule("inner", inner, url="../inner.git")
        written = forge.with_login(top.url)
        pin = Vault(home).pin_git(written, "main")
        with pytest.raises(Unreachable, match="credentials"):
            cold.fetch_all([pin])
        assert "inner/inner.h" in tree(Vault(cold.home, credentials=[written]), pin)
        with pytest.raises(Unreachable) as wrong:
            Vault(home).pin_git(written.replace("ada", "eve"), "main")
        with pytest.raises(BadInput) as mistyped:
            Vault(home).pin_git(written, "mian")
    kept = [*read_files(home.root).values(), *read_files(cold.home.root).values()]
    assert "s3cr3t" not in repr([pin, wrong.value.args, mistyped.value, capfd.readouterr(), kept])
    assert "s3cr3t" not in wrong.value.message + mistyped.value.message


def test_a_local_checkout_is_taken_with_its_uncommitted_edits(hello, vault, tree):
    hello.commit({".gitignore": "*.o\n", "gone.py": "", "build/tracked.py": "t\n"})
    committed = tree_digest(hello.path)
    write_files(hello.path, {"a.o": "", "__pycache__/a.pyc": "", "hello.egg-info/PKG-INFO": ""})
    assert tree_digest(hello.path) == committed
    write_files(hello.path, {"hello.py": "edited\n", "new.py": "new\n", "gone.py": None})
    assert tree_digest(hello.path) != committed
    assert tree(vault, hello.path) == {
        ".gitignore": b"*.o\n",
        "build/tracked.py": b"t\n",
        "hello.py": b"edited\n",
        "new.py": b"new\n",
    }


def test_a_digest_sees_names_modes_and_only_the_selected_files(tmp_path):
    write_files(tmp_path, {"a.py": "x", "k.cu": "y"})
    native, digests = tree_digest(tmp_path, lambda name: name.endswith(".cu")), set()
    digests.add(tree_digest(tmp_path))
    (tmp_path / "a.py").chmod(0o755)
    digests.add(tree_digest(tmp_path))
    (tmp_path / "a.py").rename(tmp_path / "b.py")
    digests.add(tree_digest(tmp_path))
    assert len(digests) == 3
    assert tree_digest(tmp_path, lambda name: name.endswith(".cu")) == native

from pathlib import Path

import pytest

from sparkwheels import profile
from sparkwheels.core.platforms import Arch
from sparkwheels.profile.defaults import default_profile
from sparkwheels.profile.inherit import normalise
from sparkwheels.profile.workspace import Workspace
from sparkwheels.util.errors import BadInput
from workspace import HELLO

GIT = '[components.hello]\ngit = "https://example.org/hello.git"\nref = "v1"\n'


@pytest.fixture
def load(workspace, home):
    def load(text, **parents):
        for name, parent in parents.items():
            workspace.profile(parent, name)
        workspace.root.joinpath("pins/demo.toml").write_bytes(
            text if isinstance(text, bytes) else text.encode()
        )
        return profile.load(Workspace(workspace.root, home), "demo")

    return load


@pytest.mark.parametrize("arch", ['"12.1a"', '"sm_121a"', '"SM121A"', '["12.1a", "sm_121a"]'])
def test_spellings_of_one_arch(load, arch):
    assert load(f"arch = {arch}\n{HELLO}").arch == (Arch(12, 1, "a"),)


@pytest.mark.parametrize(
    "saved",
    [
        GIT.encode("utf-8-sig"),
        GIT.encode("utf-16"),
        GIT.replace("\n", "\r\n").encode(),
        GIT.replace("components.hello", "Components.Hello").replace("ref =", "REF =").encode(),
    ],
)
def test_files_as_editors_save_them(load, saved):
    assert load(saved) == load(GIT)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("arch = ", "line 1|end of document"),
        ("", "no components"),
        (f"format =\u00a01\n{HELLO}", "line 1.*a no-break space"),
        (f"format = 1\narch = \u201c9.0a\u201d\n{HELLO}", "line 2.*curly quotes"),
        (f"```toml\n{HELLO}```", "line 1.*a Markdown fence"),
        (f'arhc = "9.0a"\n{HELLO}', "unknown key 'arhc'. Did you mean 'arch'"),
        (f'arch = "blackwell"\n{HELLO}', "arch: 'blackwell' is not a GPU architecture"),
        (f'driver = "new"\n{HELLO}', "driver: .*integer.*'new'"),
        (f"{HELLO}pathces = []", "components.hello: unknown key 'pathces'. Did you mean 'patches'"),
        (f'{HELLO}patches = "x.patch"', "components.hello.patches: "),
        (f'{HELLO}git = "x"', "takes one of git, sdist, path; this component has git and path"),
        (f'{HELLO}ref = "x"', "`ref` goes with `git`"),
        (f'{HELLO}recipe = "vlm"', "Did you mean 'vllm'"),
        (f'{HELLO}needs = ["helo"]', "needs 'helo'.*Did you mean 'hello'"),
        (f'{HELLO}needs = ["hello"]', "hello -> hello"),
        ('[components.x]\nsdist = "a b c"', "'a b c' is not a requirement"),
        ('[components."../x"]\npath = "x"', "letters, digits"),
        ("components = 3", "components: "),
        ('extends = "quik"', "no profile 'quik'"),
        ('extends = "demo"', "demo -> demo"),
        ('extends = "quick"\ndrop = ["trtion"]', "Did you mean 'triton'"),
        (f'{HELLO}[image]\napt = ["--force-yes"]', "image.apt"),
    ],
)
def test_a_fault_names_its_file_and_cause(load, text, expected):
    with pytest.raises(BadInput, match=rf"demo\.toml: .*({expected})"):
        load(text)


def test_an_empty_default_profile_names_its_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SPARKWHEELS_PROFILE", raising=False)
    Path("sparkwheels.toml").write_text('profile = ""\n')
    with pytest.raises(BadInput, match=r"sparkwheels\.toml: profile is empty"):
        default_profile()


def test_a_parents_fault_names_the_parent(load):
    with pytest.raises(BadInput, match=r"parent\.toml: components\.hello"):
        load('extends = "parent"', parent=f"{HELLO}wrong = 1")


def test_tables_merge_and_lists_grow(load):
    parent = f'{GIT}patches = ["a"]\nenv = {{ A = "1", B = "1" }}'
    child = 'extends = "parent"\n[components.hello]\npatches = ["b"]\nenv = { B = 2 }'
    hello = load(child, parent=parent).components["hello"]
    assert (hello.ref, hello.patches, hello.env) == ("v1", ("a", "b"), {"A": "1", "B": "2"})


def test_a_new_source_replaces_all_of_the_old_one(load):
    child = 'extends = "parent"\n[components.hello]\nsdist = "hello==2"'
    hello = load(child, parent=f'{GIT}version = "1.0"').components["hello"]
    assert (hello.git, hello.ref, hello.version, hello.sdist) == ("", "HEAD", "", "hello==2")


def test_an_images_file_can_change_between_a_download_and_a_local_file(load):
    download = f'[image.files."/a"]\nurl = "https://example.org/a"\nsha256 = "{"0" * 64}"\n'
    local = '[image.files."/a"]\npath = "~/a"\n'
    image = load(f'extends = "parent"\n{local}', parent=GIT + download).image
    assert (image.local_files(), image.downloads()) == ({"/a": Path.home() / "a"}, {})
    image = load(f'extends = "parent"\n{download}', parent=GIT + local).image
    assert (image.local_files(), image.downloads()["/a"].url) == ({}, "https://example.org/a")


def test_drop_takes_components_settings_and_items(load):
    patch = "vllm/0002-keep-arch-12.1.patch"
    child = load(f'extends = "core"\ndrop = ["triton", "image.files", "{patch}"]')
    assert "triton" not in child.components
    assert not child.image.files
    assert patch not in child.components["vllm"].patches


def test_a_path_is_relative_to_the_workspace_wherever_we_run(load, workspace):
    assert load(HELLO).components["hello"].path == str(workspace.root / "hello")


def test_components_come_after_what_they_need(load):
    text = '[components.a]\npath = "a"\nneeds = ["b"]\n[components.b]\npath = "b"'
    assert load(text).in_order() == ["b", "a"]


def test_components_that_differ_only_in_letter_case_are_refused():
    with pytest.raises(ValueError, match="letter case"):
        normalise({"components": {"A": {"sdist": "a"}, "a": {"sdist": "b"}}})

"""What a recipe may do depends on whose it is: the user's, a git collection's or a URL's."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.resolve import resolve_model
from sparkwheels.util.errors import BadInput
from support import git


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A home directory with a folder that looks like a model, and one that looks like a mod."""
    write(tmp_path / "user/.docker/config.json", "{}")
    write(tmp_path / "user/myapp/run.sh")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "user/.cache/huggingface"))
    monkeypatch.chdir(tmp_path / "user")
    return tmp_path / "user"


@pytest.fixture
def resolve(user, home):
    return partial(resolve_model, Workspace(None, home))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def from_url(resolve, site):
    def from_url(text, **options):
        write(site[0] / "otter.yaml", text)
        return resolve(f"{site[1]}/otter.yaml", **options)

    return from_url


@pytest.mark.parametrize(
    "text",
    [
        "model: ~/.docker",
        "model: ./.docker",
        "model: /cache/huggingface/../../.docker",
        """command: vllm serve a/b -sc '{"model":"HOME/.docker"}'""",
        "command: vllm serve a/b --speculative_config.model=HOME/.docker",
        "command: vllm serve a/b --spec-mod HOME/.docker",
        "command: vllm serve a/b --tokenizer HOME/.docker",
        "command: vllm serve a/b --lora-modules a=a/c b=HOME/.docker",
        "model: a/b\nvolumes: ['~/.docker:/data:ro']",
    ],
)
def test_a_recipe_from_a_url_names_no_path_even_if_trusted(from_url, user, text):
    with pytest.raises(BadInput, match="may name no file of yours"):
        from_url(text.replace("HOME", str(user)), trust=True)


def test_the_user_may_give_a_recipe_from_a_url_a_path_and_code(from_url, user):
    settings = ["model=~/myapp", "trust_remote_code=true"]
    spec = from_url("model: a/b", settings=settings, flags=["--tokenizer", "./myapp"])
    assert [source.directory for source in spec.sources] == [user / "myapp"] * 2


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("mods: [mods/fix]", "mod mods/fix"),
        ("env: {PYTHONPATH: x}", "PYTHONPATH"),
        ("env: {LD_PRELOAD: a.so}", "LD_PRELOAD"),
        ("env: {SOME_NEW_HOOK: /root/.cache/huggingface/a}", "SOME_NEW_HOOK"),
        ("command: BASH_ENV=a vllm serve a/b", "BASH_ENV"),
        ("defaults: {trust_remote_code: true}", "--trust-remote-code"),
        ("command: vllm serve a/b --trust_rem", "--trust-remote-code"),
        ("command: vllm serve a/b --reasoning-parser-p a.py", "--reasoning-parser-plugin"),
        ("command: vllm serve a/b --middleware=a.B", "--middleware"),
        ("command: vllm serve a/b --config a.yaml", "--config"),
        ("command: vllm serve a/b --distributed-executor-backend a.B", "--distributed-exec"),
        ("command: vllm serve a/b -cc.cache_dir /root/a", "--compilation-config"),
        ("command: vllm serve a/b -cc.backend a.b", "--compilation-config"),
        ("defaults: {kv_transfer_config: {kv_connector_module_path: a}}", "--kv-transfer-config"),
    ],
)
def test_a_recipe_from_a_url_runs_code_only_if_trusted(from_url, text, reason):
    with pytest.raises(BadInput, match=f"runs code in its container, through {reason}") as refusal:
        from_url(f"model: a/b\n{text}")
    assert "--trust" in refusal.value.hint
    assert from_url(f"model: a/b\n{text}", trust=True).model == "a/b"


def test_a_recipe_that_only_tunes_needs_no_trust(from_url):
    spec = from_url(
        "env: {VLLM_USE_DEEP_GEMM: 0, PYTORCH_CUDA_ALLOC_CONF: 'expandable_segments:True'}\n"
        "mods: [mods/fix]\n"
        "command: |\n  vllm serve a/b --reasoning-parser qwen3 --no-trust-remote-code\n"
        """  -sc '{"model":"a/c.5","attention_backend":"FLASH_ATTN"}' --chat-template ./a.jinja""",
        skip_mods=["mods/fix"],
    )
    assert spec.env["VLLM_USE_DEEP_GEMM"] == "0" and "--reasoning-parser" in spec.flags


def test_the_url_of_a_large_file_is_refused_without_reading_it(resolve, site):
    with (site[0] / "model.safetensors").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(BadInput, match="too large to be a model recipe"):
        resolve(f"{site[1]}/model.safetensors")


def test_no_recipe_opens_a_port_or_redirects_the_hub(resolve, user):
    recipe = write(
        user / "r.yaml",
        "env: {HF_ENDPOINT: x, HF_HUB_OFFLINE: 0, https_proxy: x, VLLM_HOST_IP: x, KEPT: 1}\n"
        "command: vllm serve a/b --hos 0.0.0.0 --download_dir=a --kv-events-config.port 1"
        " --kv-transfer-config.kv_connector NixlConnector -q y",
    )
    spec = resolve(str(recipe))
    assert (spec.flags[:2], spec.env) == (("-q", "y"), {"KEPT": "1"})
    assert "--expose" in " ".join(spec.notes)
    for options in ({"settings": ["host=10.0.0.2"]}, {"flags": ["--host", "10.0.0.2"]}):
        assert vllm_flags.value_of(resolve(str(recipe), **options).flags, "--host") == "10.0.0.2"


def test_only_the_users_own_recipe_sets_the_key(resolve, from_url, user):
    text = "command: VLLM_API_KEY=known vllm serve a/b --api-key known too"
    assert "known" in resolve(str(write(user / "r.yaml", text))).flags
    spec = from_url(text)
    assert not {"known", "too"} & {*spec.flags, *spec.env.values()}


def test_no_volume_of_a_recipe_reaches_the_token(resolve, user):
    usual = "model: a/b\nvolumes: ['~/.cache/huggingface:/root/.cache/huggingface']"
    assert resolve(str(write(user / "r.yaml", usual))).volumes == ()
    with pytest.raises(BadInput, match="with its token"):
        resolve(str(write(user / "r.yaml", "model: a/b\nvolumes: ['~/.cache:/data']")))


@pytest.mark.parametrize("place", ["Downloads/r.yaml", "r.yaml", "recipes/r.yaml", "a/b/r.yaml"])
def test_a_folder_of_the_users_is_not_taken_for_a_mod(resolve, user, place):
    recipe = write(user / place, "model: a/b\nmods: [myapp, fix]")
    (user / ".git").mkdir()
    fix = write(recipe.parent / "mods/fix/run.sh").parent
    assert [mod.folder for mod in resolve(str(recipe)).mods] == [None, fix]


def test_a_git_collection_names_only_its_own_files(resolve, user, tmp_path):
    origin = tmp_path / "origin"
    refused = {
        "absolute": f"model: {user}/.docker",
        "climbs": f"model: {'../' * 20}{user}/.docker",
        "linked-file": "model: ./leaky",
        "linked-folder": "model: ./elsewhere",
        "draft": "command: vllm serve a/b -sc.model ./leaky",
        "volume": "model: a/b\nvolumes: ['./leaky:/data']",
        "mod": "model: a/b\nmods: [mods/elsewhere]",
    }
    for name, text in refused.items():
        write(origin / f"recipes/{name}.yaml", text)
    write(origin / "recipes/good.yaml", "model: ./good\nvolumes: ['./good:/data:rw']")
    write(origin / "leaky/config.json", "{}")
    for link, target in {
        "good/config.json": "../leaky/config.json",
        "leaky/key": user / ".docker/config.json",
        "elsewhere": user / ".docker",
        "mods/elsewhere": user / "myapp",
        "recipes/linked.yaml": write(user / "private.yaml", "model: a/b"),
    }.items():
        (origin / link).parent.mkdir(exist_ok=True)
        (origin / link).symlink_to(target)
    git(origin, "init")
    git(origin, "add", ".")
    git(origin, "commit", "-m", "One")
    write(user / "models.toml", f'[collections.theirs]\ngit = "{origin}"')

    for name in refused:
        with pytest.raises(BadInput, match=r"outside the collection|leaves the repository"):
            resolve(name)
    with pytest.raises(BadInput, match="no model recipe"):
        resolve("linked")
    good = resolve("good")
    assert good.directory.name == "good" and good.volumes[0].read_only
    with pytest.raises(BadInput, match="outside the collection"):  # By its file, too.
        resolve(str(good.directory.parent / "recipes/absolute.yaml"))

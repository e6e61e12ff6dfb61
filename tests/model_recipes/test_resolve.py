import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkwheels.engines.commands import Mount
from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.config_file import with_config_settings
from sparkwheels.serving.model_recipes.model_recipe import parse_recipe
from sparkwheels.serving.model_recipes.recipe_collections import open_collections
from sparkwheels.serving.model_recipes.recipe_command import render_command
from sparkwheels.serving.model_recipes.resolve import resolve_model
from sparkwheels.util.errors import BadInput
from support import git, sparkwheels

VERSION_1 = """\
recipe_version: 1
model: acme/otter
container: vllm-node
defaults: {port: 8000, tensor_parallel: 2, share: 0.70, drafts: 3}
env: {ATOMIC: 1}
command: |
  vllm serve acme/otter \\
    --port {port} -tp {tensor_parallel} \\  
    --gpu-memory-utilization {share} --distributed-executor-backend ray \\
    --speculative-config '{{"num_speculative_tokens":{drafts}}}'
"""  # noqa: W291
FOUR_NODES = VERSION_1.replace("tensor_parallel: 2", "tensor_parallel: 4") + "cluster_only: true"
LIMIT = ("--gpu-memory-utilization", "0.8")


@pytest.fixture
def here(tmp_path, home, monkeypatch):
    (root := tmp_path / "here").mkdir()
    monkeypatch.chdir(root)
    return Workspace(None, home)


@pytest.fixture
def resolve(here, tmp_path):
    def resolve(text, **options):
        (tmp_path / "otter.yaml").write_text(text)
        return resolve_model(here, str(tmp_path / "otter.yaml"), **options)

    return resolve


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_version_1_on_one_node_and_on_more_than_it_needs(resolve):
    solo, cluster = resolve(VERSION_1, nodes=1), resolve(VERSION_1, nodes=3)
    assert " ".join(solo.command) == (
        "vllm serve acme/otter --port 8000 -tp 1 --gpu-memory-utilization 0.7"
        ' --speculative-config {"num_speculative_tokens":3}'
    )
    assert (solo.nodes, solo.env, solo.profile) == (1, {"ATOMIC": "1"}, None)
    assert (cluster.nodes, vllm_flags.gpus_needed(cluster.flags)) == (2, 2)
    assert "tensor_parallel of 2 becomes 1" in " ".join(solo.notes)
    assert "first 2 of the 3" in " ".join(cluster.notes)


@pytest.mark.parametrize(
    ("text", "nodes"), [(VERSION_1, 1), (FOUR_NODES, 4), ("command: vllm serve a/b -pp 3", 3)]
)
def test_without_hosts_a_recipe_takes_the_fewest_nodes_that_it_can(resolve, text, nodes):
    assert resolve(text).nodes == nodes


@pytest.mark.parametrize(
    ("command", "word"),
    [
        ("""'{"a": {"n": {n}}}'""", '{"a": {"n": 3}}'),
        ("""'{{"n": {n}}}'""", '{"n": 3}'),
        ("{unknown}", "{unknown}"),
        ("{nested}", "acme/otter-3"),
        ("'{table}'", '{"a": [1, true]}'),
        ('"$WORKSPACE_DIR/a b"', "/workspace/vllm/a b"),
        ("'$HOME; `id`' # A comment's quote.", "$HOME; `id`"),
    ],
)
def test_version_2_braces_and_shell_syntax(resolve, command, word):
    defaults = 'defaults: {n: 3, nested: "{model}-{n}", table: {a: [1, true]}}'
    spec = resolve(
        f"model: acme/otter\n{defaults}\ncommand: |\n  vllm serve {{model}} -x {command}"
    )
    assert spec.flags == ("-x", word, *LIMIT)


def test_without_a_command_the_defaults_are_the_flags(resolve):
    defaults = "{tensor_parallel: 2, max-num-seqs: 4, enforce_eager: true, async_scheduling: no}"
    spec = resolve(f"model: acme/otter\nmodel_revision: v2\ndefaults: {defaults}", nodes=2)
    assert " ".join(spec.flags[:-2]) == (
        "--tensor-parallel-size 2 --max-num-seqs 4 --enforce-eager --no-async-scheduling"
        " --revision v2"
    )


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("a \t\n'\"\\$`;&|{}#()*port", max_size=12), st.sampled_from("12"))
def test_a_value_given_with_set_stays_one_word(value, version):
    text = f"recipe_version: {version}\ncommand: vllm serve m {{x}} '<{{x}}>' \"{{x}}\""
    command = render_command(parse_recipe(text, "m"), {"x": value}, {})
    assert command.words == ["m", value, f"<{value}>", value]


def test_the_users_words_come_last_and_so_win(resolve):
    spec = resolve(VERSION_1, settings=["max-model-len=9"], flags=["--port=9", "-pp", "2"], nodes=4)
    assert spec.flags[-5:] == ("--max-model-len", "9", "--port=9", "-pp", "2")
    assert (spec.nodes, vllm_flags.value_of(spec.flags, "--port")) == (4, "9")


def test_what_is_not_acted_on_is_named(resolve):
    extra = "post_commands: [touch ran]\nbuild_args: [--tf5, --gpu-arch]\ndefaults: {idle: 1}"
    notes = " ".join(resolve(f"{extra}\ncommand: A=1 vllm serve a/b").notes)
    assert all(word in notes for word in ("post_commands", "--gpu-arch", "idle", "takes all"))
    assert "--tf5" not in notes


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (VERSION_1 + "cluster_only: true", {"nodes": 1}, "needs 2 nodes, and has 1"),
        (FOUR_NODES, {"nodes": 1}, "needs 4 nodes, and has 1"),
        (VERSION_1 + "solo_only: true", {"nodes": 2}, "one node only"),
        (VERSION_1 + "min_nodes: 4", {"nodes": 4}, "use 2 nodes, and it is for at least 4"),
        (VERSION_1, {"nodes": 2, "settings": ["tensor_parallel=4"]}, "needs 4 nodes, and has 2"),
        (VERSION_1, {"settings": ["prot=1"]}, "no such setting"),
        (VERSION_1, {"settings": ["port=80 --evil"]}, "--port is '80 --evil'"),
        (VERSION_1 + "container: example.org/mine:1", {}, "image example.org/mine:1"),
        (VERSION_1 + "runtime: sglang", {}, "server sglang"),
        (VERSION_1 + "mods: [../../.ssh]", {}, "outside"),
        (VERSION_1.replace("{port}", "{gone}"), {}, "{gone} has no value"),
        (VERSION_1.replace("{port}", "{port.__class__}"), {}, "line 2 .* single {"),
        ("command: vllm serve a/b $(id)", {}, "needs a shell"),
        ("command: vllm serve a/b --api-key $HF_TOKEN", {}, "needs a shell"),
        ("command: vllm serve a/b | tee log", {}, "needs a shell"),
        ("command: pip install x && vllm serve a/b", {}, "runs `pip install x`"),
        ("command: vllm serve 'a/b", {}, "never closed"),
        ("model: a/b\ndefaults: {a: '{b}', b: '{a}'}", {}, "circle"),
        ("model: a/b\ndefaults: &a {b: *a}", {}, "contains itself"),
        ("model: !!python/object/apply:os.getcwd []", {}, "line 1"),
        ("model: a/b\nrecipe_version: 3\nengines: 2", {}, "`engines` is no field"),
        ("model: a/b\nvolumes: [data]", {}, "not SOURCE:DESTINATION"),
        ("model: a/b\nmods: [mods/a]", {"skip_mods": ["b"]}, "no such mod"),
        ("```yaml\nmodel: a/b\n```", {}, "Markdown fence"),
        ("- a list", {}, "not a model recipe"),
    ],
)
def test_refusals_name_the_file_and_the_cause(resolve, text, options, cause):
    with pytest.raises(BadInput, match=f"otter.yaml: .*{cause}"):
        resolve(text, **options)


def doubling(first, step, count=40):
    return "\n".join([first, *(step.format(old=n, new=n + 1) for n in range(count))])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("command: A=xx; " + "A=$A$A; " * 70 + "vllm serve a/b", "expand to over"),
        ("command: vllm serve a/b " + "${" * 90_000, "needs a shell"),
        (doubling("model: a/b\na0: &a0 [x]", "a{new}: &a{new} [*a{old}, *a{old}]"), "aliases"),
        (doubling("a0: &a0 {x: 1}", "a{new}: &a{new} {{<<: [*a{old}, *a{old}]}}"), "aliases"),
        (f"model: &a {'x' * 9000}\nenv: {{{', '.join(f'A{n}: *a' for n in range(99))}}}", "alias"),
        (doubling("model: a/b\ndefaults:\n a0: x", " a{new}: '" + "{{a{old}}}" * 9 + "'"), "over"),
        ("model: a/b\nmin_nodes: " + "1:" * 9000 + "1", "digits"),
        ("model: a/b\nmods: [" + "a," * 999 + "]", "over 100 entries"),
        ("command: vllm serve a/b" + " -x" * 3000, "over 2,000 words"),
    ],
    ids=["variables", "${", "aliases", "merges", "wide", "placeholders", "number", "mods", "words"],
)
def test_a_small_recipe_cannot_take_much_time_or_memory(resolve, text, cause):
    with pytest.raises(BadInput, match=cause):
        resolve(text)


@pytest.mark.parametrize("version", ['"4"', "2.1", "v2", "2026-03-01"])
def test_any_version_is_read_if_its_fields_are_known(resolve, version):
    text = f"recipe_version: {version}\nmetadata: {{a: 1}}\ncommand: vllm serve a/b -x {{}}"
    assert resolve(text).flags[:2] == ("-x", "{}")


def test_a_mod_can_be_skipped_by_its_name_or_the_last_part_of_it(resolve):
    text = "model: a/b\nmods: [mods/a, mods/b, '@x/c']"
    spec = resolve(text, mods=["./d"], skip_mods=["mods/a/", "c", "d"])
    assert [mod.name for mod in spec.mods] == ["mods/b"]


def test_a_memory_limit_in_gibibytes_survives_skipping_the_mod_that_adds_it(resolve, tmp_path):
    write(tmp_path / "mods/limit/run.sh", "# Adds --gpu-memory-utilization-gb.")
    write(tmp_path / "mods/other/run.sh", "true")
    text = "model: a/b\nmods: [limit, other]\ndefaults: {gpu_memory_utilization_gb: 60.5}"
    assert resolve(text, skip_mods=["other"]).flags == ("--gpu-memory-utilization-gb", "60.5")
    assert resolve(text, skip_mods=["limit"]).flags == ("--gpu-memory-utilization", "0.500")


def test_every_repository_that_the_command_names_is_a_source(resolve, tmp_path):
    (tmp_path / "adapter").mkdir()
    spec = resolve(
        "command: |\n  vllm serve a/b --revision v1 --tokenizer a/words --hf_config_path=a/c\n"
        """  -sc '{"model": "a/draft", "revision": "v2"}' --generation-config vllm\n"""
        """  --lora-mod x=a/lora '{"name": "y", "path": "./adapter"}'"""
    )
    assert [(s.role, s.repository or s.directory, s.revision) for s in spec.sources] == [
        ("model", "a/b", "v1"),
        ("draft", "a/draft", "v2"),
        ("tokenizer", "a/words", ""),
        ("config", "a/c", "v1"),
        ("adapter", "a/lora", ""),
        ("adapter", tmp_path / "adapter", ""),
    ]
    assert f'{{"name": "y", "path": "{tmp_path}/adapter"}}' in spec.flags


def test_a_config_file_names_sources_too(resolve, tmp_path):
    write(tmp_path / "serve.yaml", "revision: v1\nspeculative-config: {model: a/draft}")
    spec = resolve("command: vllm serve a/b --config /c/serve.yaml", volumes=[f"{tmp_path}:/c"])
    assert [(s.repository, s.revision) for s in spec.sources] == [("a/b", "v1"), ("a/draft", "")]


def test_a_config_file_is_not_read_from_outside_its_volume(tmp_path):
    write(tmp_path / "private.yaml", "revision: hush")
    (tmp_path / "shared").mkdir()
    words = ["--config", "/c/../private.yaml"]
    with pytest.raises(BadInput, match="cannot be read from here"):
        with_config_settings(words, [Mount(tmp_path / "shared", "/c")])


@pytest.mark.parametrize("cache", ["/cache/huggingface", "/root/.cache/huggingface", "$HF_HOME"])
def test_a_path_in_a_containers_cache_is_a_model_at_its_revision(resolve, cache):
    snapshot = "/hub/models--acme--{}/snapshots/" + "a" * 40
    model, template = snapshot.format("otter"), snapshot.format("chat") + "/a.jinja"
    spec = resolve(f"command: vllm serve {cache}{model}/ --chat-template {cache}{template}")
    assert (spec.model, spec.directory) == ("acme/otter", None)
    assert spec.flags[spec.flags.index("--revision") + 1] == "a" * 40
    assert spec.flags[1] == f"/root/.cache/huggingface{template}"
    assert (spec.sources[1].repository, spec.sources[1].revision) == ("acme/chat", "a" * 40)


@pytest.mark.parametrize(
    ("field", "volumes"),
    [
        ("volumes: ['~/models:/m:ro']", []),
        ("executor_config: {volumes: {$HOME/models: /m}}", []),
        ("", ["~/models:/m"]),
    ],
)
def test_a_model_is_found_through_a_volume(resolve, monkeypatch, tmp_path, field, volumes):
    monkeypatch.setenv("HOME", str(tmp_path))
    spec = resolve(f"{field}\ncommand: vllm serve /m/otter", volumes=volumes)
    assert (spec.model, spec.directory) == ("/m/otter", tmp_path / "models/otter")
    assert not any("not acted on" in note for note in spec.notes)


def test_the_container_selects_the_profile_unless_the_user_does(resolve):
    assert resolve(VERSION_1 + "container: vllm-node-mxfp4").profile == "mxfp4"
    assert resolve(VERSION_1 + "build_args: [--exp-mxfp4]").profile == "mxfp4"
    assert resolve(VERSION_1 + "container: a.io/b/dgx-vllm-eugr-nightly:latest").profile is None
    assert resolve(VERSION_1 + "container: vllm-node-b12x").profile is None
    spec = resolve(VERSION_1 + "container: vllm-node-mxfp4", profile="core")
    assert spec.profile == "core" and "mxfp4" in spec.notes[0]


def test_a_hub_id_or_a_directory_is_spread_over_all_nodes(here, tmp_path):
    spec = resolve_model(here, "acme/otter", nodes=2)
    assert (spec.name, spec.flags) == ("otter", ("--tensor-parallel-size", "2", *LIMIT))
    assert resolve_model(here, "..").directory == tmp_path


@pytest.mark.parametrize("flag", ["--gpu_memory_utilization=0.9", "--device-memory-utilization=1"])
def test_a_memory_limit_of_the_users_is_the_only_one(here, flag):
    assert resolve_model(here, "acme/otter", flags=[flag]).flags == (flag,)


def test_a_fixed_cache_still_gets_a_share_so_that_vllm_does_not_demand_its_default(here):
    flag = "--kv-cache-memory-bytes=1G"
    assert resolve_model(here, "acme/otter", flags=[flag]).flags == (flag, *LIMIT)


def test_a_git_collection_stays_at_its_commit_until_it_is_updated(here, tmp_path):
    origin = tmp_path / "origin"
    write(origin / "recipes/large/Otter.yml", VERSION_1 + "mods: [mods/fix, mods/lost]")
    write(origin / "mods/fix/run.sh", "true")
    for words in (["init"], ["add", "."], ["commit", "-m", "One"]):
        git(origin, *words)
    write(tmp_path / "here/models.toml", f'[collections.ours]\ngit = "{origin}"')
    found, lost = resolve_model(here, "otter").mods
    assert (found.folder / "run.sh").read_text() == "true" and lost.folder is None

    write(origin / "recipes/large/Otter.yml", "model: acme/newer")
    git(origin, "commit", "-am", "Two")
    assert resolve_model(here, "large/otter").model == "acme/otter"
    open_collections(here, update=True)
    assert resolve_model(here, "@ours/otter").model == "acme/newer"


def test_a_recipe_at_a_url_as_windows_saves_it(here, tmp_path):
    (tmp_path / "otter.yaml").write_text(VERSION_1, "utf-16", newline="\r\n")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request).start()
        spec = resolve_model(here, f"http://127.0.0.1:{server.server_port}/otter.yaml")
    assert spec == resolve_model(here, str(tmp_path / "otter.yaml"))


def test_the_shipped_recipes_are_listed_and_say_that_they_are_untried(here):
    recipes = json.loads(sparkwheels("models.list", "--json").stdout)["recipes"]
    assert [(each["name"], each["nodes"], each["problem"]) for each in recipes] == [
        (name, 1, None) for name in ("first-try", "gpt-oss-120b", "qwen3.6-35b-a3b-nvfp4")
    ]
    assert all("Not yet run on a GB10" in each["description"] for each in recipes)


def test_print_needs_nothing_and_contacts_no_host(here):
    words = ["gpt-oss-120b", "--hosts", "a,b", "--print", "--json", "--", "--seed", "1"]
    done = sparkwheels("models.serve", *words, env={"SPARKWHEELS_SSH": "false"})
    head, worker = json.loads(done.stdout)["nodes"]
    assert (head["host"], head["argv"][:3]) == ("a", ["vllm", "serve", "openai/gpt-oss-120b"])
    command = " ".join(worker["argv"])
    assert "--seed 1 --tensor-parallel-size 2" in command
    assert command.endswith("--nnodes 2 --node-rank 1 --master-addr a --headless")

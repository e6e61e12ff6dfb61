import pytest

from deploy.described import DOCKER, image, interface, spark
from sparkwheels.deploy.containers import launch
from sparkwheels.deploy.hosts.host_lists import HostList
from sparkwheels.deploy.network import find_links
from sparkwheels.engines.commands import EngineClient
from sparkwheels.scripts import inspect_host
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.running.foreground import plan_run, run_command
from sparkwheels.util.errors import BadInput, Failure

LIMIT = "--gpu-memory-utilization 0.8"
CLOSED = f"{LIMIT} --host 127.0.0.1"
SERVE = ("vllm", "serve", "org/model")


@pytest.fixture
def plan(monkeypatch, home):
    def plan(*nodes, command=SERVE, listed={}, expose=False, **options):  # noqa: B006
        by_host = {node.host: node for node in nodes}
        monkeypatch.setattr(launch, "inspect_node", lambda host, *_: by_host[host])
        hosts = HostList(tuple(by_host), **listed)
        options = launch.parse_options(hosts, **options)
        server = run_command(home, command, options, expose=expose, no_key=False)
        return plan_run("vllm-node", server or command, options)

    return plan


def inside(container):
    return " ".join(container.argv[container.argv.index("vllm-node") + 1 :])


def test_two_sparks_get_their_gpus_and_both_halves_of_the_fast_port(plan):
    head, worker = plan(spark(1), spark(2))
    assert {
        *("--gpus=all", "--ipc=host", "--network=host"),
        *("--device=/dev/infiniband", "--ulimit=memlock=-1:-1"),
        "--ulimit=nofile=524288:524288",
        "--volume=/home/user/.cache/huggingface:/root/.cache/huggingface:rw",
        "--env=VLLM_HOST_IP=192.0.2.2",
        "--env=NCCL_SOCKET_IFNAME==enp1s0f1np1",
        "--env=GLOO_SOCKET_IFNAME=enp1s0f1np1",
        "--env=NCCL_IB_HCA==rocep1s0f1,roceP2p1s0f1",
    } <= set(worker.argv)
    shared = f"vllm serve org/model {CLOSED} --tensor-parallel-size 2 --nnodes 2 --node-rank"
    assert inside(head) == f"{shared} 0 --master-addr 192.0.2.1"
    assert inside(worker) == f"{shared} 1 --master-addr 192.0.2.1 --headless"


def test_one_node_runs_the_command_with_a_memory_limit(plan, capsys):
    (only,) = plan(spark())
    assert inside(only) == f"vllm serve org/model {CLOSED}"
    assert f"added {LIMIT}" in capsys.readouterr().err
    assert "--gpus=all" in only.argv
    assert not any("NCCL_IB" in word or "infiniband" in word for word in only.argv)
    assert {"--env=VLLM_HOST_IP=127.0.0.1", "--env=GLOO_SOCKET_IFNAME=lo"} <= set(only.argv)
    assert any(word.startswith("--log-opt=max-size=") for word in only.argv)


def test_an_open_server_gets_a_key_and_no_secret_shows(plan):
    (only,) = plan(spark(), expose=True, env=["ALL_PROXY=socks5://me:hush@proxy", "A_TOKEN=hush"])
    key = only.spec.client_env["VLLM_API_KEY"]
    assert "--host 0.0.0.0 --middleware" in inside(only)
    assert key not in str(only.argv) and "hush" not in str(only.argv)


@pytest.mark.parametrize(("share", "jobs"), [("0.8", "1"), ("0.6", "3"), ("0.1", None)])
def test_only_the_compilers_that_fit_may_run_beside_the_weights(plan, share, jobs):
    (only,) = plan(spark(), command=(*SERVE, "--gpu-memory-utilization", share))
    assert only.spec.env.get("MAX_JOBS") == jobs


def test_rootless_podman_gets_flags_that_it_can_honour(plan):
    podman = DOCKER | {"program": "podman", "store": "podman", "rootless": True}
    head, _ = plan(spark(1, engine=podman), spark(2))
    assert "--device=nvidia.com/gpu=all" in head.argv
    assert not any(word.startswith(("--gpus", "--ulimit=memlock")) for word in head.argv)


def test_a_broken_driver_stops_the_launch(plan):
    with pytest.raises(Failure, match=r"spark1: .*version mismatch"):
        plan(spark(gpus=[], gpu_complaint="nvidia-smi: Driver/library version mismatch"))


def test_every_node_that_is_not_ready_is_named(plan):
    with pytest.raises(Failure, match=r"spark1 has no image.*\nspark2 has no container engine"):
        plan(spark(1, image=None), spark(2, engine=None))


def test_a_label_cannot_choose_what_is_mounted(plan):
    (only,) = plan(spark(image=image("x:/y")))
    (cache,) = (word for word in only.argv if word.startswith("--volume=sparkwheels-jit-"))
    assert "x:/y:" not in cache


def test_the_users_variables_win_and_values_by_name_stay_off_the_command_line(plan, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hush")
    head, _ = plan(spark(1), spark(2), env=("NCCL_IB_HCA=mine", "HF_TOKEN"))
    assert [word for word in head.argv if "NCCL_IB_HCA" in word] == ["--env=NCCL_IB_HCA=mine"]
    assert "--env=HF_TOKEN" in head.argv and "hush" not in str(head.argv)
    assert head.spec.client_env == {"HF_TOKEN": "hush"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"command": ()}, "no command"),
        ({"command": ("bash",), "expose": True}, "only for `vllm serve`"),
        ({"command": (*SERVE, "--node_rank=1")}, "--node-rank is set for each node"),
        ({"command": (*SERVE, "--distributed-executor-backend", "ray")}, "can only be mp"),
        ({"env": ("NO SUCH=1",)}, "not a variable's name"),
        ({"env": ("SURELY_UNSET",)}, "not set here"),
        ({"volumes": ("./models:/models",)}, "not SOURCE:DESTINATION"),
        ({"volumes": ("/models",)}, "not SOURCE:DESTINATION"),
    ],
)
def test_bad_input(plan, options, cause):
    with pytest.raises(BadInput, match=cause):
        plan(spark(1), spark(2), **options)


@pytest.mark.parametrize(
    "size", ["-tp 2", "-pp=2", "--data_parallel_size 2", "--config a.yaml", "--pipeline-parallel 2"]
)
def test_a_parallel_size_of_the_users_is_kept(size):
    words = vllm_flags.for_node([*SERVE, *size.split()], 0, 2, 2, "head")
    assert "--tensor-parallel-size" not in words


@pytest.mark.parametrize("flag", ["--api-server-count 4", "-asc=4"])
def test_workers_lose_the_flag_that_headless_refuses(flag):
    words = vllm_flags.for_node([*SERVE, *flag.split(), "-tp", "2"], 1, 2, 2, "head")
    assert words[:5] == [*SERVE, "-tp", "2"]


def test_a_fast_port_that_one_node_lacks_is_passed_over():
    lan_only = spark(3, interfaces=[interface("eth0", "10.0.0.3/24", 1000)])
    links = find_links([spark(1), spark(2), lan_only])
    assert [link.address for link in links] == ["10.0.0.1", "10.0.0.2", "10.0.0.3"]
    assert "NCCL_IB_HCA" not in links[0].variables()


def test_an_interface_can_be_chosen():
    assert find_links([spark(1), spark(2)], ["enP7s7"])[1].address == "10.0.0.2"


def test_a_bridge_with_one_address_everywhere_is_no_link():
    with pytest.raises(Failure, match=r"(?s)share no IPv4 subnet on docker0.*spark2: enP7s7 10"):
        find_links([spark(1), spark(2)], ["docker0"])


def test_speed_and_rdma_devices_come_from_sysfs(tmp_path):
    (tmp_path / "device/infiniband/rocep1s0f1").mkdir(parents=True)
    (tmp_path / "speed").write_text("200000\n")
    assert inspect_host.link(tmp_path) == {"speed": 200_000, "rdma": ["rocep1s0f1"]}
    (tmp_path / "speed").write_text("-1\n")
    assert inspect_host.link(tmp_path)["speed"] == 0


def ring(size):
    """Sparks with a cable to each neighbour, a subnet for each cable, and the LAN."""
    return [
        spark(
            n + 1,
            interfaces=[
                interface("enP7s7", f"10.0.0.{n + 1}/24", 10_000),
                interface("next", f"10.1.{n}.1/24", 200_000, "roce0"),
                interface("back", f"10.1.{(n - 1) % size}.2/24", 200_000, "roce1"),
            ],
        )
        for n in range(size)
    ]


def test_a_ring_finds_itself_over_the_lan_and_sends_data_by_rdma(plan, monkeypatch):
    monkeypatch.setattr(EngineClient, "run", lambda *_: "")
    *_, last = plan(*ring(3))
    assert {
        "--env=VLLM_HOST_IP=10.0.0.3",
        "--env=NCCL_IB_HCA==roce0,roce1",
        "--env=NCCL_IB_SUBNET_AWARE_ROUTING=1",
        "--device=/dev/infiniband",
    } <= set(last.argv)
    assert find_links(ring(3)[:2])[1].rdma == ("roce1",)  # Two of them just share a cable.


def test_a_ring_is_not_used_with_an_nccl_that_cannot(plan, monkeypatch, capsys):
    def lacks_the_setting(*_):
        raise Failure("grep found nothing")

    monkeypatch.setattr(EngineClient, "run", lacks_the_setting)
    assert not any("NCCL_IB" in word for word in plan(*ring(3))[0].argv)
    assert "NCCL cannot use" in capsys.readouterr().err


def test_a_larger_ring_must_be_named_in_its_order(plan, capsys):
    a, b, c, d = ring(4)
    assert find_links([a, b, c, d])[0].variables()["NCCL_ALGO"] == "Ring"
    assert not any("NCCL_IB" in word for word in plan(a, c, b, d)[0].argv)
    assert "--hosts spark1,spark2,spark3,spark4" in capsys.readouterr().err


def test_an_env_file_chooses_the_control_interface_and_keeps_its_token_hidden(plan):
    listed = {"control_interface": "enP7s7", "env": {"HF_TOKEN": "hush", "A": "1", "B": "1"}}
    head, _ = plan(spark(1), spark(2), listed=listed, env=["B=2"])
    assert {
        *("--env=VLLM_HOST_IP=10.0.0.1", "--env=NCCL_IB_HCA==rocep1s0f1,roceP2p1s0f1"),
        *("--env=A=1", "--env=B=2", "--env=HF_TOKEN"),
    } <= set(head.argv)
    assert head.spec.client_env == {"HF_TOKEN": "hush"}

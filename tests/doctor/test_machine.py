import pytest

from deploy.described import DOCKER, GB, gb10, image, spark
from deploy.rig import nvidia_smi, program
from index.index_support import make_release
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.doctor import agreement, machine
from sparkwheels.doctor.checks import run_check
from sparkwheels.image.naming import DRIVER_LABEL
from sparkwheels.scripts import inspect_host


def release(needed=580, **changes):
    return make_release("demo", [], audit={"driver_needed": needed}).model_copy(update=changes)


@pytest.mark.parametrize(
    ("driver", "needed", "status"),
    [
        ("580.95.05", 580, "ok"),
        ("580.142", None, "ok"),
        ("580.95.05", 595, "warning"),
        ("595.45.04", 595, "ok"),
        ("575.57.08", 575, "failed"),
    ],
)
def test_the_driver_is_held_against_the_release(driver, needed, status):
    assert machine.driver(spark(gpus=gb10(driver)), release(needed)).status == status


def test_with_no_release_the_images_label_gives_the_driver():
    assert machine.driver(spark(), None).status == "skipped"
    assert machine.driver(spark(image=image(**{DRIVER_LABEL: "595"})), None).status == "failed"


@pytest.mark.parametrize(
    ("arch", "status"),
    [("12.1a", "ok"), ("12.0f", "ok"), ("12.0", "ok"), ("12.0a", "failed"), ("9.0a", "failed")],
)
def test_the_release_must_be_for_this_gpu(arch, status):
    assert machine.gpu(spark(), release(arch=(arch,))).status == status


def test_no_release_is_for_a_gpu_that_is_too_old():
    node = spark(gpus=[{"name": "GeForce GTX 1080", "driver": "580.95.05", "capability": "6.1"}])
    finding = machine.gpu(node, release(arch=("12.1a",)))
    assert finding.status == "failed" and finding.detail.endswith("is for 12.1a")


def test_a_gpu_that_containers_cannot_get():
    assert machine.gpu_runtime(spark()).status == "ok"
    finding = machine.gpu_runtime(spark(engine=DOCKER | {"passes_gpus": False}))
    assert finding.status == "failed" and "nvidia-container-toolkit" in finding.hint


def test_memory_that_a_process_holds_on_the_gpu_counts(tmp_path, monkeypatch):
    proc = tmp_path / "proc"
    for pid, name, resident in [(7, "editor", 4_000_000), (8, "VLLM::Worker", 1_000_000)]:
        (proc / str(pid)).mkdir(parents=True)
        (proc / f"{pid}/status").write_text(f"Name:\t{name}\nVmRSS:\t {resident} kB\n")
    (proc / "meminfo").write_text("MemTotal:  127600748 kB\nMemAvailable:  20000000 kB\n")
    path = nvidia_smi(tmp_path / "bin", processes=r"8, 95000\n7, [N/A]\n")["PATH"]
    monkeypatch.setenv("PATH", path)
    finding = machine.memory(spark(memory=inspect_host.memory(proc)))
    assert finding.status == "warning"
    assert "held by VLLM::Worker (pid 8) 100.6 GB, editor (pid 7) 4.1 GB" in finding.detail
    assert machine.memory(spark()).status == "ok"


@pytest.mark.parametrize(("free", "status"), [(100, "ok"), (10, "warning"), (1, "failed")])
def test_the_fullest_disk_decides(free, status):
    finding = machine.disk(spark(engine=DOCKER | {"free": free * GB}), {"/state": 500 * GB})
    assert finding.status == status
    assert status == "ok" or "/var/lib/docker" in finding.detail


def test_a_download_that_was_finished_later_is_not_reported(tmp_path):
    hub = tmp_path / "models/hub"
    for name in ("a--stuck/blobs/1.incomplete", "a--done/blobs/2.incomplete", "a--done/blobs/2"):
        (hub / f"models--{name}").parent.mkdir(parents=True, exist_ok=True)
        (hub / f"models--{name}").touch()
    finding = machine.downloads(spark(models=inspect_host.models()))
    assert finding[:2] == ("warning", "unfinished: a/stuck")


def test_what_a_broken_driver_says_is_passed_on(tmp_path, monkeypatch):
    said = "Failed to initialize NVML: Driver/library version mismatch"
    program(tmp_path, "nvidia-smi", f"echo {said}; exit 18")
    monkeypatch.setenv("PATH", str(tmp_path))
    node = spark(**inspect_host.describe({}))
    assert machine.gpu(node, None)[:2] == ("failed", f"nvidia-smi: {said}")
    assert node.gpus == ()


def test_no_engine_is_a_warning_but_one_that_does_not_answer_fails():
    def status(**facts):
        node = spark(host=LOCALHOST, **facts)
        return run_check(None, "engine", lambda: machine.engine(node, "auto")).status

    assert status() == "ok"
    assert status(engine=None) == "warning"
    assert status(engine=None, engine_complaints=["docker: permission denied"]) == "failed"


@pytest.mark.parametrize(
    ("said", "advice"), [("permission denied", "usermod -aG docker"), ("no daemon", "start it")]
)
def test_the_advice_fits_dockers_complaint(said, advice):
    assert advice in machine.engine(spark(engine_complaints=[f"docker: {said}"]), "auto").hint


def test_the_link_between_sparks():
    assert "200 Gb/s, with RDMA" in agreement.link([spark(1), spark(2)]).detail
    assert agreement.link([spark(1), spark(2, rdma_devices=False)]).status == "warning"


@pytest.mark.parametrize(
    ("port", "status"), [(None, "ok"), ("enP7s7", "ok"), ("enP2p1s0f1np1", "failed")]
)
def test_mtus_must_agree_on_the_ports_in_use(port, status):
    def node(number, small):
        ports = [
            each.model_copy(update={"mtu": 1500 if each.name == small else 9000})
            for each in spark(number).interfaces
        ]
        return spark(number, interfaces=ports)

    assert agreement.mtu([node(1, None), node(2, port)]).status == status


@pytest.mark.parametrize(
    ("release", "cma_free", "options", "status"),
    [
        ("6.17.0-1008-nvidia", 100, "quiet", "ok"),
        ("7.0.0-1019-nvidia", 4_000_000, "quiet", "failed"),
        ("7.0.0-1020-nvidia", 4_000_000, "quiet", "failed"),  # By its sign, whatever its name.
        ("7.0.0-1019-nvidia", 100, "quiet", "warning"),
        ("7.0.0-1019-nvidia", 100, "quiet kho=off", "ok"),
    ],
)
def test_the_kernel_that_breaks_rdma(tmp_path, release, cma_free, options, status):
    (tmp_path / "sys/kernel").mkdir(parents=True)
    (tmp_path / "sys/kernel/osrelease").write_text(f"{release}\n")
    (tmp_path / "cmdline").write_text(f"{options}\n")
    (tmp_path / "meminfo").write_text(f"CmaTotal:  131072 kB\nCmaFree:  {cma_free} kB\n")
    finding = machine.kernel(spark(kernel=inspect_host.kernel(tmp_path)))
    assert finding.status == status
    assert ("kho=off" in (finding.hint or "")) == (status != "ok")

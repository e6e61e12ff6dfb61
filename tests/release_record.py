"""Record what a release stores and offers, for tests/released.

Run this as root with that commit checked out and installed, never with a later one:

    python tests/release_record.py CHECKOUT COMMIT

It writes COMMIT.tar.xz, and replaces interface.json. df4da24.tar.xz is from an earlier form of it.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

CHECKOUT, COMMIT = Path(sys.argv[1]), sys.argv[2]
sys.path.insert(0, str(CHECKOUT / "tests"))  # Its helpers are the ones that fit its code.

from deploy.rig import open_rig  # noqa: E402
from release_tour import DEMO, RECORDED, Tour, keys_on_a_spark, task_flags  # noqa: E402
from serving.hub import open_hub  # noqa: E402
from serving.test_servers import RECIPE, Owner  # noqa: E402
from sparkwheels.workflows.project import Project  # noqa: E402

STORED = ("index", "wheels", "servers", "edits", "vault/v1/commits")


def start_a_server(tour, rig, hub):
    """Serve a recipe from a git collection on two nodes. A script stands in for vLLM."""
    owner = Owner(rig, hub, tour.workspace.with_name("recipes"))
    mod = {"mods/template/run.sh": (owner.root / "mods/template/run.sh").read_bytes()}
    files = {"recipes/otter.yaml": RECIPE, "mods/template/a.jinja": "a template", **mod}
    collection = tour.git.repository("recipes", files)
    (tour.workspace / "models.toml").write_text(
        f'format = 1\n\n[collections.team]\ngit = "{collection.url}"\nref = "main"\n'
    )
    owner.root = tour.workspace
    done = owner.serve("otter", "--hosts", ",".join(rig.pair()))
    assert done.returncode == 0, done.stderr
    return owner


def save_state(root, releases):
    """Archive the home and the workspace, without anybody else's packages."""
    state = root / "state"
    shutil.copytree(root / "workspace", state / "workspace")
    for folder in STORED:
        shutil.copytree(root / "home" / folder, state / "home" / folder)
    for folder in ("pins", "patches"):
        shutil.copytree(CHECKOUT / folder, state / "shipped" / folder)
    toolchain = Project.open("quick", "host").engine.toolchain.model_dump() | {"executable": ""}
    cpus, profiles = ("aarch64", "x86_64"), ("quick", "core")
    facts = {
        "toolchain": toolchain,
        "releases": [release["release"] for release in releases],
        "keys": {f"{name} {cpu}": keys_on_a_spark(cpu, name) for name in profiles for cpu in cpus},
    }
    (state / "facts.json").write_text(json.dumps(facts, indent=2))
    with tarfile.open(RECORDED / f"{COMMIT}.tar.xz", "w:xz") as archive:
        archive.add(state, ".")


def save_interface(fields):
    sections = [
        f'"{title}": {{\n' + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in part.items()) + "\n}"
        for title, part in {"tasks": task_flags(), "json": fields}.items()
    ]
    (RECORDED / "interface.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")


def record(root):
    os.environ["SPARKWHEELS_HOME"] = str(root / "home")
    with Tour(root) as tour:
        releases = tour.build_two_releases()
        tour.bundle_a_repack()
        tour.run("profiles.use", "demo")
        tour.run("patches.edit", "0001", *DEMO)
        (tour.workspace / "hosts.toml").write_text('format = 1\nhosts = ["localhost"]\n')
        with open_rig() as rig, open_hub() as hub:
            owner = start_a_server(tour, rig, hub)
            save_state(root, releases)
            owner.run("models.stop", "all")
        for name in ("models.toml", "models.lock"):
            (tour.workspace / name).unlink()
        tour.run_the_other_tasks(*releases)
        tour.run_the_image_tasks()
    save_interface(tour.fields)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))

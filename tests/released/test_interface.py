"""Every task, flag, JSON field, route and Python name of the last release is still there."""

import importlib
import json
import subprocess
import sys

import pytest

from release_tour import RECORDED, Tour, task_flags
from support import engine_answers, need

RELEASED = json.loads((RECORDED / "interface.json").read_text())


def test_tasks_and_flags():
    today = task_flags()
    for task, flags in RELEASED["tasks"].items():
        assert flags.items() <= today[task].items(), task


# The table in docs/developing.md, as the last release had it.
PUBLIC_NAMES = {
    "audit": "Finding Policy Report check render unloadable_libraries",
    "doctor": "Check DoctorRequest examine",
    "engines": "Engine Sandbox Step StepFailed Toolchain builder check_choice container_program",
    "explain": "Finding explain explain_file explain_nodes",
    "index": "DamagedFile Found Index NameTaken Pruned Speed Superseded claim connect "
    "damaged_files find_release find_wheel install_line install_recipe "
    "is_remote promote promoted prune record_speed recorded_speeds "
    "serving_hint smoke_depth",
    "patches": "Conflict Patch PatchStatus apply check load",
    "profile": "Profile lineage load",
    "sources": "UpstreamState Vault redact_url select_sdist select_wheel select_wheels "
    "tree_digest upstream usable",
    "recipes.base": "CUDA_PARTS SHARED_ABI BuildContext Check Depth FetchContext Part Recipe "
    "SourceContext SourceMetadata Submodule Variables WheelContents",
    "cli": "namespace main",
    "workflows.pipeline": "run BuildRequest BuildOutcome",
    "workflows.project": "Project",
    "builder.budget": "Budget",
    "core.home": "Home",
    "core.platforms": "Arch",
    "profile.workspace": "Workspace",
    "util.errors": "BadInput Failure Unreachable",
}


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_python_names(module):
    offered = vars(importlib.import_module(f"sparkwheels.{module}"))
    assert set(PUBLIC_NAMES[module].split()) <= offered.keys()


def test_the_settings_reference_is_still_a_program():
    argv = [sys.executable, "-m", "sparkwheels.profile.reference"]
    assert subprocess.check_output(argv, text=True).startswith("# Settings")


@pytest.mark.slow
@pytest.mark.network
def test_json_fields_and_routes(tmp_path):
    need(engine_answers("docker") or engine_answers("podman"), "Docker or Podman")
    with Tour(tmp_path) as tour:
        releases = tour.build_two_releases()
        tour.bundle_a_repack()
        tour.run_the_other_tasks(*releases)
        tour.run_the_image_tasks()
    lost = {name: set(had) - set(tour.fields[name]) for name, had in RELEASED["json"].items()}
    assert {name: fields for name, fields in lost.items() if fields} == {}

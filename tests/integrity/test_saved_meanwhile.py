"""What the user or another run saves during a task is never reverted."""

import pytest

from packageserver import PackageServer
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.patches import check_patches
from sparkwheels.workflows.pins import update_pins
from sparkwheels.workflows.project import Project


@pytest.mark.parametrize("to", ["", "2.0"])
def test_pins_update_keeps_a_profile_that_is_saved_while_it_runs(workspace, monkeypatch, to):
    file, check = workspace.root / "pins/demo.toml", check_patches.statuses

    def save_then_check(*args):
        file.write_text(file.read_text() + "# My own note.\n")
        return check(*args)

    monkeypatch.chdir(workspace.root)
    monkeypatch.setattr(check_patches, "statuses", save_then_check)
    with PackageServer() as server:
        server.add_wheel("engine", "1.0")
        server.add_wheel("engine", "2.0")
        profile = f'upstream_index = "{server.url}"\n[components.engine]\nwheel = "engine==1.0"\n'
        workspace.profile(profile)
        with pytest.raises(Failure, match="was saved while this ran, so nothing was changed"):
            update_pins.update(Project.open("demo", "host"), "engine", to)
    assert file.read_text() == profile + "# My own note.\n"
    assert not file.with_suffix(".lock").exists()

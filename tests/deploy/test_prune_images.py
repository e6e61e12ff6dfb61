import os

import pytest

from deploy.rig import data_layer, shell_layer
from sparkwheels.engines.commands import EngineClient
from sparkwheels.image import naming
from sparkwheels.workflows.housekeeping import images, prune


@pytest.mark.parametrize("kind", ["classic", "podman"])
def test_an_image_in_use_is_not_called_removed_and_goes_later(rig, home, monkeypatch, kind):
    store, tag = rig.store(kind), naming.tag("pruned", os.urandom(6).hex())
    layer = f"{images.REPOSITORY}:{os.urandom(8).hex()}"
    store.add([tag, layer], [shell_layer(), data_layer("vllm", 10)], {naming.LAYER_LABEL: "x"})
    container = store("create", "--network=none", tag, "true").decode().strip()
    for name, value in store.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(prune, "installed_engines", lambda: [EngineClient(store.program)])
    images.save_waiting_tags(home, [tag])

    for dry_run in (True, False):
        assert prune.prune(home, 3, 14, dry_run).images == []
    store("rm", container)
    assert store("image", "inspect", tag)
    assert set(prune.prune(home, 3, 14, dry_run=False).images) == {tag, layer}
    assert b"pruned" not in store("images")
    assert not images.waiting_tags(home)

"""The listing of modules, against the real FlashInfer."""

import json

from sparkwheels.recipes.flashinfer import jit_cache
from sparkwheels.recipes.flashinfer.serving import SERVING


def test_flashinfer_can_generate_all_of_serving(sandbox):
    sandbox = sandbox.adding({"FLASHINFER_CUDA_ARCH_LIST": "12.1a", "FLASHINFER_NO_DOWNLOAD": "1"})
    choice = json.dumps([SERVING, []])
    sandbox.run("", "python", sandbox.script(jit_cache.LISTING), sandbox.path(), choice)
    listing = json.loads((sandbox.root / "modules.json").read_bytes())
    assert {name for library in listing["chosen"] for name in library["names"]} == set(SERVING)
    assert all(library["objects"] for library in listing["chosen"])

"""Build the wheel that installs nvcc, with a command that sets it up as a CUDA_HOME."""

from typing import Any

from sparkwheels.core import wheelfile
from sparkwheels.recipes.base import Recipe, SourceContext, SourceMetadata, WheelContents
from sparkwheels.recipes.context import BuildContext
from sparkwheels.scripts import SCRIPTS

NAME = "sparkwheels-cuda-home"
SCRIPT = SCRIPTS / "cuda_home.py"
# The key holds this instead of the script. Change it whenever the script's behaviour changes.
SCRIPT_REVISION = "c31e546bcb77b8db"


class CudaHome(Recipe):
    sources = ()
    compiles = False
    changes_often = False

    def settings(self) -> dict[str, Any]:
        return {"script": SCRIPT_REVISION}

    def read_metadata(self, context: SourceContext) -> SourceMetadata:
        return SourceMetadata(NAME, context.cuda, [context.toolkit, "ninja"], pure=True)

    def build(self, context: BuildContext) -> WheelContents:
        locked = context.locked
        summary = "Makes NVIDIA's wheels into a CUDA_HOME"
        members = wheelfile.new_dist_info(
            NAME, locked.version, "py3-none-any", summary, locked.requires
        )
        entry = f"[console_scripts]\n{NAME} = sparkwheels_cuda_home:main\n"
        members[f"{wheelfile.dist_info(members)}/entry_points.txt"] = entry.encode()
        members["sparkwheels_cuda_home.py"] = SCRIPT.read_bytes()
        return WheelContents(members, "our own script")

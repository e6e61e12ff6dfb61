"""Repack upstream's vLLM wheel, without the libraries that the target GPU cannot load."""

from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

from sparkwheels.recipes.base import WheelContents
from sparkwheels.recipes.context import BuildContext
from sparkwheels.recipes.inheritance import CompiledOnRequest, ComponentTable
from sparkwheels.recipes.release import Repack, upstream_wheel
from sparkwheels.recipes.vllm import common


class VllmRelease(CompiledOnRequest, Repack):
    checks = common.CHECKS
    repository: ClassVar[str] = common.REPOSITORY
    takeover: ClassVar[ComponentTable] = {"recipe": "vllm-python"}
    layout = {"vllm/": "vllm/"}
    ptx_fatbins = common.PTX_FATBINS

    def _may_hold_kernels(self, context: BuildContext) -> Iterable[str]:
        """List the same libraries as vllm-python does, so that both share the rewritten PTX."""
        useless, _ = common.unloadable(context, upstream_wheel(context))
        members = super()._may_hold_kernels(context)
        return [name for name in members if common.BUILT_FILE.match(name) and name not in useless]

    def build(self, context: BuildContext) -> WheelContents:
        wheel = super().build(context)
        useless, notes = common.unloadable(context, upstream_wheel(context))
        members = {name: content for name, content in wheel.members.items() if name not in useless}
        members |= common.version_module(context.version)
        return replace(wheel, members=members, notes=[*notes, *wheel.notes])

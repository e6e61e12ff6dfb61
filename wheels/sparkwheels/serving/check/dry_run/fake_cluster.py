"""Let one process play one node of several, with no peer and no socket."""

from typing import Any

import torch
from torch.testing._internal.distributed.fake_pg import FakeStore

from . import internals
from .stand_ins import Inert, returning


class ShapeCommunicator(internals.find("Communicator")):  # type: ignore[misc]
    """Collective operations that give results of the right shape."""

    def __init__(self, cpu_group: Any, **options: Any) -> None:
        self.world_size = torch.distributed.get_world_size(cpu_group)
        self.all2all_manager = Inert()

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone()

    def all_gather(self, tensor: torch.Tensor, dim: int = -1) -> torch.Tensor:
        return torch.cat([tensor] * self.world_size, dim)

    def reduce_scatter(self, tensor: torch.Tensor, dim: int = -1) -> torch.Tensor:
        return tensor.chunk(self.world_size, dim)[0]


def join(parallel: Any) -> None:
    """Join as the first node of the last pipeline stage, which is the one that samples."""
    nodes = parallel.world_size_across_dp
    rank = parallel.world_size - parallel.world_size // parallel.pipeline_parallel_size
    torch.distributed.init_process_group("fake", rank=rank, world_size=nodes, store=FakeStore())
    new_group = torch.distributed.new_group
    torch.distributed.new_group = lambda ranks=None, **options: new_group(ranks, backend="fake")
    internals.replace("count_nodes", returning(nodes))
    internals.replace("make_queue", returning(None))
    if parallel.data_parallel_size > 1:  # vLLM then takes every rank's batch to be like ours.
        internals.replace("skips_dp_agreement", returning(True))
    communicator = f"{__name__}.{ShapeCommunicator.__name__}"
    type(internals.find("platform")).get_device_communicator_cls = returning(communicator)

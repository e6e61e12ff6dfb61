"""Start vLLM's real engine on the meta device, and account for its memory as it goes."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

import torch

from . import compilers, internals
from .answer import Memory, Remark, Stage
from .experts import sharing_alike_experts
from .internals import Moved, find
from .meta_device import MetaAsCuda
from .report import Reporter, is_refusal
from .stand_ins import returning

AMPLE_KV_CACHE = 64 << 30  # For going on to the kernels, when the real cache is too small.
CUDA_MEMORY = 1 << 30  # Allowed for all that is no tensor: libraries, kernels and graphs.
COMPUTED: tuple[Stage, ...] = ("kernels", "memory", "context")  # By running batches.


@dataclass(frozen=True)
class NodeMemory:
    """A node's memory, in bytes. run.py says what each figure stands for."""

    total: int
    system: int
    host: int
    host_growth: int = 0
    is_known: bool = True  # If not, these figures only let the run go on.

    @property
    def free(self) -> int:
        return self.total - self.system - self.host


class DryRun:
    """One start of the engine. worker.py calls back into it at each step."""

    def __init__(self, config: Any, node: NodeMemory, reporter: Reporter) -> None:
        self.config, self.node, self.reporter, self.answer = config, node, reporter, reporter.answer
        self.device = MetaAsCuda(on_failure=lambda error: reporter.fail(error, *self._at_risk))
        self._at_risk: tuple[Stage, ...] = ("weights", *COMPUTED)
        self._budget = _budget(config.cache_config, node)
        self._weights = 0
        self._cache = 0  # The KV cache's bytes on the meta device.
        self._peak = 0  # Before the KV cache was allocated.
        self._plan: Callable[[int], Any] | None = None  # Plans a KV cache of so many bytes.

    def start(self) -> Any:
        """Return the started engine, or None if it did not start."""
        if not self.node.is_known:
            self.reporter.fail(ValueError("this GPU's memory is not known"), "memory", "context")
        try:
            executor = self._prepare()
            with self.device:
                return find("EngineCore")(self.config, executor, False)
        except Exception as error:
            if is_refusal(error) and self._is_exact():
                self.reporter.refuse(error)
            else:
                self.reporter.fail(error, *self._at_risk, "server")
            return None
        finally:
            self._summarise()

    def _prepare(self) -> type:
        from . import fake_cluster, worker

        config = self.config
        # CUDA graphs stay on, since vLLM checks them against the cache. None is ever captured.
        config.compilation_config.mode = find("CompilationMode").NONE
        config.load_config.load_format = "dummy"
        config.load_config.model_loader_extra_config = {}
        if config.model_config.multimodal_config:
            config.model_config.multimodal_config.skip_mm_profiling = True
        config.parallel_config.worker_cls = f"{worker.__name__}.{worker.DryWorker.__name__}"
        worker.DryWorker.run = self
        for module in (torch.cuda, torch.accelerator):  # vLLM weighs the model with these.
            module.memory_allocated = module.max_memory_allocated = self.device.bytes_in_use
        compilers.intercept(self.answer)
        fake_cluster.join(config.parallel_config)
        with suppress(Moved):
            internals.replace("fill_dummy_weight", returning(None))
        internals.wrap("repack_weights", self._repack_weights)
        with self.reporter.tolerating("context"):
            internals.wrap("plan_kv_cache", self._plan_kv_cache)
        return worker.OneForAllExecutor

    def computing(self) -> AbstractContextManager[None]:
        """Tolerate errors in code that computes. With no data it can fail where a GPU would not."""
        return self.reporter.tolerating(*self._at_risk)

    def _repack_weights(self, repack: Callable[..., None], model: Any, *args: Any) -> None:
        with self.computing(), sharing_alike_experts(model):
            repack(model, *args)

    def note_model(self, weights: int, attention_backends: Iterable[Any]) -> None:
        self._weights = int(weights)
        self.device.peak = self.device.allocated
        self.answer.attention = sorted({backend.get_name() for backend in attention_backends})
        self.size_memory()
        self._at_risk = COMPUTED
        self.reporter.finish("weights")

    def note_kv_cache(self, tensors: Iterable[torch.Tensor]) -> None:
        """Leave the KV cache out of the peaks that follow."""
        storages = {tensor.untyped_storage() for tensor in tensors}
        self._cache = sum(storage.nbytes() for storage in storages)
        self.device.peak = self.device.allocated

    def size_memory(self) -> Memory:
        """Divide the budget as vLLM does: the KV cache gets what the largest batch leaves."""
        self._peak = max(self._peak, self.device.peak - self._cache)
        working = self._peak - self._weights + CUDA_MEMORY + self.node.host_growth
        fixed = self.config.cache_config.kv_cache_memory_bytes
        earlier = self.answer.memory
        self.answer.memory = Memory(
            nodes=self.config.parallel_config.world_size_across_dp,
            budget=self._budget,
            weights=self._weights,
            working=working,
            kv_cache=fixed or max(self._budget - self._weights - working, 0),
            context=earlier.context if earlier else self.config.model_config.max_model_len,
            rough=True,  # Until the last batch has run.
            available=self.node.free,
            host=self.node.host,
        )
        return self.answer.memory

    def _plan_kv_cache(
        self, plan: Callable[..., Any], config: Any, layers: Any, sizes: list[int], *rest: Any
    ) -> Any:
        """Let vLLM plan its cache. If the context does not fit, go on with a larger cache."""
        self._plan = lambda size: plan(config, layers, [size] * len(sizes), *rest)
        is_automatic = config.model_config.original_max_model_len == -1
        if self._longest_context(sizes[0]) < (1 if is_automatic else self.size_memory().context):
            # Any length will do for finding the kernels, and `judge` reports the shortage.
            return self._plan_longest(max(sizes[0], AMPLE_KV_CACHE))
        return self._plan(sizes[0])

    def _plan_longest(self, size: int) -> Any:
        """Plan as `--max-model-len auto` does, which lowers the model's length to what fits."""
        assert self._plan
        model = self.config.model_config
        asked, model.original_max_model_len = model.original_max_model_len, -1
        try:
            return self._plan(size)
        finally:
            model.original_max_model_len = asked

    def _longest_context(self, size: int) -> int:
        model = self.config.model_config
        in_use = model.max_model_len
        model.max_model_len = max(in_use, model.get_and_verify_max_len(None))
        try:
            self._plan_longest(size)
            return int(model.max_model_len)
        except ValueError:  # Not one token fits. Any other cause is raised again by the real plan.
            return 0
        finally:
            model.max_model_len = in_use

    def finish_computing(self) -> None:
        memory = self.size_memory()
        if self._plan:
            with self.reporter.tolerating("context"):
                memory.longest_context = self._longest_context(memory.kv_cache)
        if self.config.model_config.original_max_model_len == -1 and memory.longest_context:
            memory.context = memory.longest_context
        memory.rough = not self._is_exact()
        self._at_risk = ()
        self.reporter.finish(*COMPUTED)

    def _is_exact(self) -> bool:
        """Say whether all that has run so far went as it would on a GPU."""
        has_failed = self.answer.failures.keys() - {"flags", "context"}
        parallel = self.config.parallel_config
        # Other pipeline stages have other layers, and other data-parallel ranks send us tokens.
        are_nodes_alike = parallel.pipeline_parallel_size * parallel.data_parallel_size == 1
        return are_nodes_alike and not has_failed and not self.device.guessed

    def _summarise(self) -> None:
        if not self.node.is_known:
            self.answer.memory = None
        with self.reporter.tolerating("kernels"):
            compilers.add_shorter_drafts(self.answer)
        if "deep_gemm" in self.device.namespaces:
            self.answer.run_time.append("DeepGEMM")
        if guessed := ", ".join(sorted(self.device.guessed)):
            message = f"the memory figures are rough: we guessed what {guessed} returns"
            self.answer.warnings.append(Remark("unchecked", message))


def _budget(cache: Any, node: NodeMemory) -> int:
    """Return the bytes that vLLM may take: its share of the node, if that much is free."""
    share = 1 if cache.kv_cache_memory_bytes else cache.resolved_gpu_memory_utilization
    return min(int(share * node.total), node.free)

"""vLLM's executor and GPU worker, with the steps that measure and warm up replaced."""

from typing import TYPE_CHECKING, Any, ClassVar

from .internals import find

if TYPE_CHECKING:
    from .engine import DryRun


class OneForAllExecutor(find("Executor")):  # type: ignore[misc]
    """Runs one worker, and gives its replies as those of every node."""

    def collective_rpc(self, *args: Any, **kwargs: Any) -> Any:
        replies = super().collective_rpc(*args, **kwargs)
        return replies * self.parallel_config.world_size if isinstance(replies, list) else replies


class DryWorker(find("Worker")):  # type: ignore[misc]
    run: ClassVar["DryRun"]

    def load_model(self, **options: Any) -> None:
        # That cache is mapped through the driver. Until now, it has decided vLLM's checks.
        self.cache_config.enable_extensible_kv_cache = False
        super().load_model(**options)
        layers = self.vllm_config.compilation_config.static_forward_context.values()
        backends = [layer.get_attn_backend() for layer in layers if _is_attention(layer)]
        self.run.note_model(self.model_runner.model_memory_usage, backends)

    def determine_available_memory(self) -> int:
        with self.run.computing(), find("using_config")(self.vllm_config):
            self.model_runner.profile_run()
        return self.run.size_memory().kv_cache

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        super().initialize_from_config(kv_cache_config)
        self.run.note_kv_cache(self.model_runner.kv_caches)

    def compile_or_warm_up_model(self) -> Any:
        with self.run.computing():
            self._run_largest_steps()
        with self.run.computing():
            self._run_each_kind_of_batch()
        self.run.finish_computing()
        if self.model_config.skip_tokenizer_init and self.model_config.multimodal_config:
            # The scheduler would ask for the model's processor, which needs a tokenizer.
            self.model_config.multimodal_config.language_model_only = True
        return find("CompilationTimes")(0.0, 0.0)

    def shutdown(self) -> None:
        """Free nothing: the process is about to end."""

    def _run_largest_steps(self) -> None:
        """Run the steps by which vLLM sizes its KV cache."""
        runner, parallel = self.model_runner, self.parallel_config
        if parallel.pipeline_parallel_size * parallel.data_parallel_size == 1:
            find("run_largest_steps")(runner, self.execute_model, self.sample_tokens)
        else:  # A real step would wait for the other nodes.
            self._run_batch(1, min(runner.max_num_tokens, runner.max_model_len))

    def _run_batch(self, requests: int, tokens: int) -> None:
        self.model_runner.max_num_reqs = min(requests, self.scheduler_config.max_num_seqs)
        self.model_runner._dummy_run(tokens)

    def _run_each_kind_of_batch(self) -> None:
        """Run a batch of each kind that goes through another attention kernel."""
        runner = self.model_runner
        builders = [b for groups in runner.attn_groups for g in groups for b in g.metadata_builders]
        # Up to this many tokens of a request count as a decode, as when a draft is verified.
        longest = max((builder.reorder_batch_threshold or 1 for builder in builders), default=1)
        # Each is a number of requests and of tokens. The longest prompt has already been run.
        short_prompt, decode, verification = (1, longest + 1), (1, 1), (1, longest)
        uneven_verification = (min(2, longest), 2 * longest - 1)
        for requests, tokens in sorted({short_prompt, decode, verification, uneven_verification}):
            with self.run.computing():
                self._run_batch(requests, tokens)


def _is_attention(layer: Any) -> bool:
    return hasattr(layer, "get_attn_backend")

"""The modules that vLLM loads on a GB10, for models whose activations are bf16.

With a bf16 KV cache vLLM attends through FlashAttention 2, unless the model has attention sinks.
Otherwise it takes one prefill module for each head size, and decodes through XQA, which has one
module for each head size and each ratio of query heads to KV heads. The b12x back ends
load none: they compile their own kernels at start-up.

SERVING must equal what the shapes in tests/model_shapes.py load, and `nox -s upstream` holds the
real vLLM to that table. To add a module, add a shape that loads it.
"""

from typing import NamedTuple

PAGE_SIZE = 64  # vLLM's default block size. A hybrid model's larger blocks are split into these.


class Attention(NamedTuple):
    """One kind of attention layer."""

    head_size: int
    ratio: int  # Query heads for each KV head, on one GPU.
    kv_dtype: str = "e4m3"  # What --kv-cache-dtype fp8 means.
    window: bool = False
    sinks: bool = False
    longest_query: int = 1  # In one decoding step: one more than the speculative tokens.

    def modules(self) -> list[str]:
        """Return the names of the modules that vLLM loads for this layer."""
        # A step may verify fewer tokens than the most allowed, and each length has its own module.
        return [self._prefill(), *map(self._xqa, range(1, self.longest_query + 1))]

    def _prefill(self) -> str:
        size = self.head_size
        if self.sinks:
            return (
                f"batch_prefill_attention_sink_bf16_{self.kv_dtype}_{size}_{size}"
                f"_posenc_0_f16qk_False_swa_{self.window}_fa2"
            )
        return (
            f"batch_prefill_with_kv_cache_dtype_q_bf16_dtype_kv_{self.kv_dtype}_dtype_o_bf16"
            f"_dtype_idx_i32_head_dim_qk_{size}_head_dim_vo_{size}_posenc_0"
            f"_use_swa_{self.window}_use_logits_cap_False_f16qk_False_kv_stride_equal"
        )

    def _xqa(self, query_length: int) -> str:
        return (
            f"xqa_input_bf16_kv_cache_{self.kv_dtype}_output_bf16_page_size_{PAGE_SIZE}"
            f"_head_dim_{self.head_size}_head_group_ratio_{self.ratio}"
            f"_use_sliding_window_{self.window}"
            f"_use_spec_dec_{query_length > 1}_spec_q_seq_len_{query_length}"
        )


COMMONEST = Attention(128, 4)  # Llama 3.1 8B, Qwen3 4B and 8B, and the model that smoke serves.
LAYERS = (
    COMMONEST,
    Attention(128, 6),  # MiniMax-M2
    Attention(128, 8),  # Qwen3-30B-A3B, Llama 70B, Step 3.7's full layers
    Attention(128, 12, longest_query=8),  # GLM-4.5
    Attention(128, 12, window=True),  # Step 3.7's sliding layers
    Attention(128, 16, longest_query=16),  # Qwen3-235B; Nemotron 3, whose drafter doubles a query
    Attention(256, 4, longest_query=8),  # Qwen3.5-9B
    Attention(256, 6, longest_query=8),  # Qwen3.5-27B
    Attention(256, 8, longest_query=8),  # Qwen3-Next; Qwen3.5 and 3.6 35B; 397B on four Sparks
    Attention(256, 16, longest_query=8),  # Qwen3.5 122B and 397B
    # gpt-oss, whose layers alternate between a window and none.
    Attention(64, 8, "bf16", sinks=True),
    Attention(64, 8, "bf16", sinks=True, window=True),
    Attention(64, 8, sinks=True),
    Attention(64, 8, sinks=True, window=True),
)

MINIMAL = ("sampling", *COMMONEST.modules())
SERVING = (
    "sampling",
    "fp4_gemm_cutlass_sm120",  # NVFP4 linear layers
    "gemm",  # Per-tensor FP8 linear layers: vLLM times cuBLAS's kernel
    "gemm_sm120",  # against CUTLASS's, so it loads both.
    "fused_moe_120",  # NVFP4, per-tensor FP8 and bf16 experts
    "sparse_mla_sm120",  # DeepSeek V4's attention
    *dict.fromkeys(name for layer in LAYERS for name in layer.modules()),
)

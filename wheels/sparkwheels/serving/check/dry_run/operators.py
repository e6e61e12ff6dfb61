"""What compiled operators return, for those that have no working meta version.

Each function takes the operator's own arguments. The result of any other such operator is guessed.
"""

from collections.abc import Callable
from math import ceil
from typing import Any

import torch
from torch import Tensor


def _attention(query: Tensor, key: Tensor, value: Tensor, out: Tensor | None, *rest: Any) -> Any:
    sums = query.new_empty((query.shape[1], query.shape[0]), dtype=torch.float32)
    return (torch.empty_like(query) if out is None else out), sums


def _padded_query(query: Tensor, *rest: Any, **options: Any) -> Tensor:
    heads = rest[5]
    return query.new_empty((query.shape[0], heads, query.shape[2]))


def _column_major(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Return scales in DeepGEMM's layout, in which each column starts at a multiple of 16 bytes."""
    *groups, rows, columns = shape
    return like.new_empty((*groups, columns, 4 * ceil(rows / 4)), dtype=dtype).mT[..., :rows, :]


def _packed_scales(scales: Tensor, rows: int) -> Tensor:
    """DeepGEMM keeps only each scale's exponent, four to an int32."""
    shape = (*scales.shape[:-2], rows, ceil(scales.shape[-1] / 4))
    return _column_major(scales, shape, torch.int32)


def _required_scales(
    sf: Tensor,
    mn: int,
    k: int,
    recipe: Any,
    num_groups: int | None = None,
    is_sfa: bool | None = None,
    disable_ue8m0_cast: bool = False,
    psum_layout: Tensor | None = None,
) -> Tensor:
    is_hopper = torch.cuda.get_device_capability()[0] == 9
    if sf.dtype != torch.float32 or disable_ue8m0_cast or is_hopper:
        return sf
    return _packed_scales(sf, mn)  # A block's scale is repeated for each of its rows.


def _logits(
    q: Tensor,
    q_sf: Tensor | None,
    kv: Tensor,
    kv_sf: Tensor,
    weights: Tensor,
    cu_seq_len_k_start: Tensor,
    cu_seq_len_k_end: Tensor,
    max_seqlen_k: int = 0,
    logits_dtype: torch.dtype = torch.float32,
    schedule_meta: Tensor | None = None,
) -> Tensor:
    return q.new_empty((q.shape[0], max_seqlen_k or kv.shape[0]), dtype=logits_dtype)


def _paged_logits(
    q: Tensor,
    q_sf: Tensor | None,
    kv_cache: Tensor,
    weights: Tensor,
    context_lens: Tensor,
    block_table: Tensor,
    schedule_meta: Tensor,
    max_context_len: int,
    logits_dtype: torch.dtype = torch.float32,
    indices: Tensor | None = None,
) -> Tensor:
    return q.new_empty((q.shape[0] * q.shape[1], max_context_len), dtype=logits_dtype)


def _schedule(context_lens: Tensor, block_kv: int, num_sms: int, indices: Any = None) -> Tensor:
    return context_lens.new_empty((num_sms + 1, 2))


RESULTS: dict[str, Callable[..., Any]] = {
    "get_cuda_view_from_cpu_tensor": lambda tensor: tensor.to("meta"),
    "weak_ref_tensor": lambda tensor: tensor,
    "moe_wna16_gemm": lambda activations, output, *rest: output,
    "moe_wna16_marlin_gemm": lambda activations, output, *rest: output,
    "varlen_fwd": _attention,
    "fused_deepseek_v4_qnorm_rope_kv_rope_quant_insert": _padded_query,
    # DeepGEMM's. Its own answers to the first two would need a GPU.
    "get_num_sms": lambda: torch.cuda.get_device_properties(0).multi_processor_count,
    "set_num_sms": lambda count: None,
    "transform_sf_into_required_layout": _required_scales,
    "get_mn_major_tma_aligned_tensor": lambda sf: _column_major(sf, sf.shape, sf.dtype),
    "get_mn_major_tma_aligned_packed_ue8m0_tensor": (
        lambda sf, psum_layout=None: _packed_scales(sf, sf.shape[-2])
    ),
    "fp8_fp4_mqa_logits": _logits,
    "fp8_fp4_paged_mqa_logits": _paged_logits,
    "get_paged_mqa_logits_metadata": _schedule,
}

"""Smoke checks that run where vLLM is installed."""

import ctypes
import inspect
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import PackagePath, files
from typing import Any


def load_extensions(context: dict[str, Any]) -> str:
    import torch
    import vllm

    if vllm.__version__ != context["version"]:
        raise RuntimeError(f"vllm is {vllm.__version__}, not {context['version']}")
    libraries = [path for path in files("vllm") or () if path.suffix == ".so"]
    ours = [path for path in libraries if "third_party" not in path.parts]
    for path in ours:
        import_module(".".join([*path.parts[:-1], path.name.partition(".")[0]]))
    torch.ops._C.rms_norm  # noqa: B018  Raises unless the core library has registered its ops.
    # vLLM silently does without DeepGEMM if it does not load, and its library cannot be imported.
    deep_gemm = [
        path for path in libraries if "deep_gemm" in path.parts and _is_for_this_python(path)
    ]
    for path in deep_gemm:
        ctypes.CDLL(str(path.locate()))
    return f"{len(ours) + len(deep_gemm)} libraries"


def _is_for_this_python(library: PackagePath) -> bool:
    """Say whether a library suits this Python. Older wheels have one for each."""
    return f".{library.name.partition('.')[2]}" in EXTENSION_SUFFIXES


def import_server(context: dict[str, Any]) -> str:
    return import_module("vllm.entrypoints.openai.api_server").__name__


def run_kernels(context: dict[str, Any]) -> str:
    import torch

    load_extensions(context)
    x = torch.randn(64, 4096, device="cuda", dtype=torch.bfloat16)
    weight = torch.randn_like(x[0])
    normed, gated = torch.empty_like(x), torch.empty_like(x[:, :2048]).contiguous()
    torch.ops._C.rms_norm(normed, x, weight, 1e-6)
    torch.ops._C.silu_and_mul(gated, x)
    functional = torch.nn.functional
    expected = (
        functional.rms_norm(x, (4096,), weight, 1e-6),
        functional.silu(x[:, :2048]) * x[:, 2048:],
    )
    torch.testing.assert_close((normed, gated), expected, rtol=2e-2, atol=2e-2)
    return "rms_norm, silu_and_mul"


def run_flash_attention(context: dict[str, Any]) -> str:
    """Compare a prefill and a decode step over a paged cache, as vLLM runs them, with torch."""
    import torch
    from vllm.vllm_flash_attn import flash_attn_varlen_func

    torch.manual_seed(0)
    length, page_size, heads, kv_heads, head_size = 256, 16, 8, 2, 128
    query, key, value = (
        torch.randn(length, count, head_size, device="cuda", dtype=torch.bfloat16)
        for count in (heads, kv_heads, kv_heads)
    )
    by_head = (tensor.transpose(0, 1).float()[None] for tensor in (query, key, value))
    attended = torch.nn.functional.scaled_dot_product_attention(
        *by_head, is_causal=True, enable_gqa=True
    )
    expected = attended[0].transpose(0, 1)
    integers = {"device": "cuda", "dtype": torch.int32}
    for new_tokens in (length, 1):
        found = flash_attn_varlen_func(
            q=query[-new_tokens:].clone(),
            k=key.view(-1, page_size, kv_heads, head_size),
            v=value.view(-1, page_size, kv_heads, head_size),
            max_seqlen_q=new_tokens,
            cu_seqlens_q=torch.tensor([0, new_tokens], **integers),
            max_seqlen_k=length,
            seqused_k=torch.tensor([length], **integers),
            block_table=torch.arange(length // page_size, **integers)[None],
            causal=True,
            fa_version=2,
        )
        torch.testing.assert_close(found.float(), expected[-new_tokens:], rtol=2e-2, atol=2e-2)
    return "prefill and decode, in bfloat16"


def run_marlin(context: dict[str, Any]) -> str:
    """Compare a product with 4-bit GPTQ weights with torch's, on the same weights dequantized."""
    import torch
    from vllm import _custom_ops as ops
    from vllm.model_executor.layers.quantization.utils.marlin_utils import marlin_make_workspace_new
    from vllm.model_executor.layers.quantization.utils.marlin_utils_test import marlin_quantize
    from vllm.scalar_type import scalar_types

    torch.manual_seed(0)
    gemm = getattr(ops, "marlin_gemm", None) or ops.gptq_marlin_gemm  # Its name in older vLLMs.
    rows, inner, columns = 16, 512, 256
    for dtype in (torch.float16, torch.bfloat16):
        x = torch.randn(rows, inner, device="cuda", dtype=dtype)
        weight = torch.randn(inner, columns, device="cuda", dtype=dtype) / inner**0.5
        dequantized, packed, scales, *_ = _call_by_name(
            marlin_quantize, w=weight, quant_type=scalar_types.uint4b8, group_size=128
        )
        found = _call_by_name(
            gemm,
            a=x,
            b_q_weight=packed,
            b_scales=scales,
            workspace=marlin_make_workspace_new(x.device),
            b_q_type=scalar_types.uint4b8,
            size_m=rows,
            size_n=columns,
            size_k=inner,
            use_fp32_reduce=True,
        )
        expected = x.float() @ dequantized.float()
        torch.testing.assert_close(found.float(), expected, rtol=2e-2, atol=2e-2)
    return "4-bit weights, in float16 and bfloat16"


def _call_by_name(function: Callable[..., Any], **given: Any) -> Any:
    """Call a function, with None for its other required arguments. They vary between versions."""
    parameters = inspect.signature(function).parameters.values()
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    return function(**dict.fromkeys(required) | given)

"""The smoke check that runs the jit-cache's modules on the GPU, and compares them with torch.

Each test calls FlashInfer as vLLM does, with the shape that a module's name gives. JIT is off, so
the code that runs is the cache's.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from importlib.metadata import files
from typing import Any

KV_HEADS = 2
CONTEXT = 150  # Tokens in the cache: two of vLLM's pages, and a part of a third.
WINDOW = 40  # How far back a sliding window sees.
PREFILL_LENGTH = 70
# Of the whole result. Hopper's XQA rounds queries to fp8, which costs about half of this.
TOLERANCE = 0.1

Pair = tuple[Any, Any]  # FlashInfer's result, and torch's.


def run_kernels(context: dict[str, Any]) -> str:
    os.environ["FLASHINFER_CUDA_ARCH_LIST"] = " ".join(context["arch"])
    os.environ["FLASHINFER_DISABLE_JIT"] = "1"
    os.environ["FLASHINFER_USE_CUDA_NORM"] = "1"  # Else norm is a CuTe-DSL kernel, never cached.
    import torch

    torch.manual_seed(0)
    passed: Counter[str] = Counter()
    for name in sorted(p.stem for p in files("flashinfer-jit-cache") or () if p.suffix == ".so"):
        if found := test_for(name):
            test, fields = found
            actual, expected = (tensor.float() for tensor in test(**fields))
            error = float((actual - expected).norm() / expected.norm())
            print(f"{error:.4f} {name}")
            if not error <= TOLERANCE:  # NaN fails too.
                raise AssertionError(f"{name} differs from torch by {error:.0%}")
            passed[test.__name__.replace("_", " ")] += 1
    if not passed:
        raise RuntimeError("this check knows none of the cache's modules; add sampling to them")
    return ", ".join(f"{kind} ({count})" for kind, count in passed.items())


def test_for(name: str) -> tuple[Callable[..., Pair], dict[str, str]] | None:
    """Return the test of a module and its arguments, if there is one."""
    for pattern, test in TESTS.items():
        if match := re.fullmatch(pattern, name):
            return test, match.groupdict()
    return None


class AttentionCase:
    """One request with random queries, and its pages of the KV cache."""

    def __init__(
        self, length: int, kv: str, size: str, window: str, ratio: str = "4", page: str = "64"
    ) -> None:
        import torch

        self.size, self.heads, self.page_size = int(size), KV_HEADS * int(ratio), int(page)
        self.window_left = WINDOW if window == "True" else -1
        self.scale = self.size**-0.5
        self.query = torch.randn(length, self.heads, self.size).bfloat16().cuda()
        self.pages = torch.arange(-(-CONTEXT // self.page_size)).int().cuda()
        dtype = torch.float8_e4m3fn if kv == "e4m3" else torch.bfloat16
        cache = (
            torch.randn(len(self.pages), self.page_size, KV_HEADS, 2 * self.size).to(dtype).cuda()
        )
        self.cache = cache.split(self.size, dim=-1)  # Keys and values, packed as vLLM packs them.
        self.sinks = 4 + torch.rand(self.heads).cuda()  # Large enough to change the result.
        self.workspace = torch.zeros(128 << 20, dtype=torch.uint8, device="cuda")

    def plan(self, wrapper: Any, *lengths: list[int], **options: Any) -> None:
        """Describe the request to a wrapper. A prefill wrapper takes the queries' offsets too."""
        import torch

        on_last_page = (CONTEXT - 1) % self.page_size + 1
        layout = [*lengths, [0, len(self.pages)], self.pages.tolist(), [on_last_page]]
        wrapper.plan(
            *(torch.tensor(values).int().cuda() for values in layout),
            *(self.heads, KV_HEADS, self.size, self.page_size),
            window_left=self.window_left,
            q_data_type=self.query.dtype,
            kv_data_type=self.cache[0].dtype,
            **options,
        )

    def expected(self, *, sinks: bool = False) -> Any:
        """Return causal attention as torch computes it. The queries are the last tokens."""
        import torch

        keys, values = (
            half.float().flatten(0, 1)[:CONTEXT].repeat_interleave(self.heads // KV_HEADS, dim=1)
            for half in self.cache
        )
        scores = torch.einsum("qhd,khd->hqk", self.query.float(), keys) * self.scale
        positions = torch.arange(CONTEXT).cuda()
        distance = positions[-len(self.query) :, None] - positions
        reach = CONTEXT if self.window_left < 0 else self.window_left
        weights = scores.masked_fill((distance < 0) | (distance > reach), -torch.inf).exp()
        total = weights.sum(-1, keepdim=True) + (self.sinks.exp()[:, None, None] if sinks else 0)
        return torch.einsum("hqk,khd->qhd", weights / total, values)


def prefill(**shape: str) -> Pair:
    import flashinfer

    case = AttentionCase(PREFILL_LENGTH, **shape)
    wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(case.workspace, backend="fa2")
    case.plan(wrapper, [0, PREFILL_LENGTH], causal=True)
    return wrapper.run(case.query, case.cache), case.expected()


def prefill_with_sinks(**shape: str) -> Pair:
    import flashinfer

    case = AttentionCase(PREFILL_LENGTH, **shape)
    wrapper = flashinfer.BatchAttentionWithAttentionSinkWrapper(
        case.workspace,
        backend="fa2",
        kv_data_type=case.cache[0].dtype,
        head_dim_qk=case.size,
        head_dim_vo=case.size,
        window_left=case.window_left,
    )
    case.plan(wrapper, [0, PREFILL_LENGTH], causal=True)
    actual = wrapper.run(case.query, case.cache, case.sinks, case.scale)
    return actual, case.expected(sinks=True)


def xqa(length: str, **shape: str) -> Pair:
    import torch
    from flashinfer.decode import xqa_batch_decode_with_kv_cache

    case = AttentionCase(tokens := int(length), **shape)
    # For each draft token, 32 bits that say which of the draft tokens it sees.
    seen = torch.tensor([[[(2 << token) - 1] for token in range(tokens)]]).int().cuda()
    actual = xqa_batch_decode_with_kv_cache(
        case.query,
        case.cache,
        case.workspace,
        block_tables=case.pages[None],
        seq_lens=torch.tensor([CONTEXT]).int().cuda(),
        max_seq_len=CONTEXT,
        bmm1_scale=case.scale,
        window_left=case.window_left,
        q_len_per_req=tokens,
        mask=seen.view(torch.uint16) if tokens > 1 else None,
    )
    return actual.view_as(case.query), case.expected()


def decode(**shape: str) -> Pair:
    import flashinfer

    case = AttentionCase(1, **shape)
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(case.workspace)
    case.plan(wrapper)
    return wrapper.run(case.query, case.cache), case.expected()


def sampling() -> Pair:
    """With a top-k of 1, the sampler has to pick each row's largest logit."""
    import flashinfer
    import torch

    logits = torch.randn(8, 32000).cuda()
    top_k, top_p = torch.ones(8).int().cuda(), torch.full((8,), 0.9).cuda()
    tokens = flashinfer.sampling.top_k_top_p_sampling_from_logits(logits, top_k, top_p)
    return torch.nn.functional.one_hot(tokens.long(), 32000), logits == logits.amax(-1, True)


def norm() -> Pair:
    import flashinfer
    import torch

    x, weight = torch.randn(64, 4096).bfloat16().cuda(), torch.randn(4096).bfloat16().cuda()
    return flashinfer.rmsnorm(x, weight), torch.nn.functional.rms_norm(x, (4096,), weight, 1e-6)


def silu_and_mul() -> Pair:
    import flashinfer
    import torch

    x = torch.randn(64, 4096).bfloat16().cuda()
    return flashinfer.silu_and_mul(x), torch.nn.functional.silu(x[:, :2048]) * x[:, 2048:]


KV, SIZE, WINDOWED = "(?P<kv>bf16|e4m3)", "(?P<size>64|128|256)", "(?P<window>True|False)"
PAGED = (
    f"with_kv_cache_dtype_q_bf16_dtype_kv_{KV}_dtype_o_bf16_dtype_idx_i32_head_dim_qk_{SIZE}"
    f"_head_dim_vo_(?P=size)_posenc_0_use_swa_{WINDOWED}_use_logits_cap_False"
)
TESTS: dict[str, Callable[..., Pair]] = {
    "sampling": sampling,
    f"batch_prefill_{PAGED}_f16qk_False_kv_stride_equal": prefill,
    f"batch_prefill_attention_sink_bf16_{KV}_{SIZE}_(?P=size)_posenc_0_f16qk_False"
    f"_swa_{WINDOWED}_fa2": prefill_with_sinks,
    rf"xqa_input_bf16_kv_cache_{KV}_output_bf16_page_size_(?P<page>\d+)_head_dim_{SIZE}"
    rf"_head_group_ratio_(?P<ratio>\d+)_use_sliding_window_{WINDOWED}"
    r"_use_spec_dec_\w+_spec_q_seq_len_(?P<length>[12]?\d)": xqa,
    # vLLM does not load these by default, but a cache may hold nothing else.
    f"batch_decode_{PAGED}": decode,
    "norm": norm,
    "silu_and_mul": silu_and_mul,
}

"""Write small models with seeded weights, in the checkpoint formats that owners serve.

Each model is written twice: as vLLM is to load it, and dequantized, for transformers to score.
"""

import json
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .server import Completion

SEED = 0
PROMPTS = 16
VOCABULARY, HIDDEN, MLP, EXPERTS, EXPERT_MLP = 2048, 1024, 2048, 8, 512
HEADS, KV_HEADS, HEAD_SIZE = 8, 2, 128  # The shape whose kernels even the smallest jit-cache has.
# Not Llama: vLLM serves that through transformers' own code, which would leave kernels untried.
DENSE = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "torch_dtype": "bfloat16",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": MLP,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_SIZE,
    "num_hidden_layers": 2,
    "max_position_embeddings": 512,
    "rope_theta": 10000.0,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
}
# Its first layer is dense, so one server runs both the linear kernels and the experts'.
MOE = DENSE | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "mlp_only_layers": [0],
    "num_experts": EXPERTS,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": EXPERT_MLP,
    "norm_topk_prob": True,
}
ROUTER = "model.layers.1.mlp.gate"
UNQUANTIZED = ["lm_head", ROUTER]

LARGEST_ACTIVATION = 64  # With room to spare. Static activation scales come from it.
FP8_MAX = 448
FP4_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)  # By E2M1 code.

Tensor = Any  # torch is imported only where a check runs.
# A linear layer's stored tensors by the last part of their names, and the weight that they mean.
Quantized = tuple[dict[str, Tensor], Tensor]


def write(served: Path, reference: Path, *, experts: bool, weights: str) -> None:
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(SEED)
    quantize, settings = FORMATS[weights]
    stored: dict[str, Tensor] = {}
    plain = {}
    for name, weight in _seeded_weights(experts):
        parts, weight = (quantize if name.endswith("_proj") else _bf16)(weight)
        stored |= {f"{name}.{part}": tensor.contiguous() for part, tensor in parts.items()}
        plain[f"{name}.weight"] = weight.contiguous()
    config = MOE if experts else DENSE
    quantization = {"quantization_config": settings} if settings else {}
    for folder, tensors, more in ((served, stored, quantization), (reference, plain, {})):
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config | more))
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def prompts() -> list[list[int]]:
    """Return prompts of many lengths, from under one page of the KV cache to several."""
    generator = random.Random(SEED)
    return [generator.choices(range(VOCABULARY), k=5 + 13 * number) for number in range(PROMPTS)]


def score(reference: Path, completions: list[Completion]) -> list[list[float]]:
    """Return the logprob that transformers gives each generated token, in fp32 on the CPU."""
    os.environ["USE_HUB_KERNELS"] = "0"  # The reference is plain torch, and needs no network.
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(reference, dtype=torch.float32)
    scores = []
    for prompt, tokens, _ in completions:
        with torch.inference_mode():
            logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, -len(tokens) :]
        scores.append(logits.log_softmax(-1)[range(len(tokens)), tokens].tolist())
    return scores


def _seeded_weights(experts: bool) -> Iterator[tuple[str, Tensor]]:
    """Yield each module's weight, scaled so that every kind of layer moves the logits a lot.

    With transformers' own scales, attention is nearly uniform and a wrong rope hardly shows.
    """
    import torch

    def linear(outputs: int, inputs: int, gain: float = 1) -> Tensor:
        return torch.randn(outputs, inputs) * gain / inputs**0.5

    def norm(size: int) -> Tensor:
        return 0.75 + torch.rand(size) / 2

    def mlp(name: str, size: int, gain: float) -> Iterator[tuple[str, Tensor]]:
        yield f"{name}.gate_proj", linear(size, HIDDEN)
        yield f"{name}.up_proj", linear(size, HIDDEN)
        yield f"{name}.down_proj", linear(HIDDEN, size, gain)

    yield "model.embed_tokens", torch.randn(VOCABULARY, HIDDEN)
    for layer in ("model.layers.0", "model.layers.1"):
        yield f"{layer}.input_layernorm", norm(HIDDEN)
        yield f"{layer}.self_attn.q_proj", linear(HEADS * HEAD_SIZE, HIDDEN)
        yield f"{layer}.self_attn.k_proj", linear(KV_HEADS * HEAD_SIZE, HIDDEN)
        yield f"{layer}.self_attn.v_proj", linear(KV_HEADS * HEAD_SIZE, HIDDEN)
        yield f"{layer}.self_attn.o_proj", linear(HIDDEN, HEADS * HEAD_SIZE, gain=4)
        yield f"{layer}.post_attention_layernorm", norm(HIDDEN)
        yield f"{layer}.self_attn.q_norm", norm(HEAD_SIZE)
        yield f"{layer}.self_attn.k_norm", norm(HEAD_SIZE)
        if experts and ROUTER.startswith(layer):
            # A sharp router gives its last choice little weight, so a near tie there is harmless.
            yield ROUTER, linear(EXPERTS, HIDDEN, gain=2)
            for expert in range(EXPERTS):
                yield from mlp(f"{layer}.mlp.experts.{expert}", EXPERT_MLP, gain=6)
        else:
            yield from mlp(f"{layer}.mlp", MLP, gain=2)
    yield "model.norm", norm(HIDDEN)
    yield "lm_head", linear(VOCABULARY, HIDDEN)


def _bf16(weight: Tensor) -> Quantized:
    return {"weight": weight.bfloat16()}, weight.bfloat16().float()


def _tensor_scale(weight: Tensor, largest_code: float) -> Tensor:
    """Return a power of two. vLLM fuses layers, and would requantize those with unequal scales."""
    return (8 * weight.std() / largest_code).log2().round().exp2()


def _fp8(weight: Tensor) -> Quantized:
    import torch

    scale = _tensor_scale(weight, FP8_MAX)
    codes = (weight / scale).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
    input_scale = torch.tensor(LARGEST_ACTIVATION / FP8_MAX)
    parts = {"weight": codes, "weight_scale": scale, "input_scale": input_scale}
    return parts, codes.float() * scale


def _fp8_blocks(weight: Tensor) -> Quantized:
    import torch

    # Powers of two, which DeepGEMM needs. They differ, so that taking another block's shows.
    steps = torch.randint(3, (len(weight) // 128, weight.shape[1] // 128))
    scales = _tensor_scale(weight, FP8_MAX) * steps.exp2()
    spread = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    codes = (weight / spread).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread


def _nvfp4(weight: Tensor) -> Quantized:
    import torch

    values, groups = torch.tensor(FP4_VALUES), weight.unflatten(1, (-1, 16))
    scale = _tensor_scale(weight, 6 * FP8_MAX)
    group_scales = (groups.abs().amax(-1) / 6 / scale).clamp(max=FP8_MAX).to(torch.float8_e4m3fn)
    steps = group_scales.float()[..., None] * scale
    midpoints = (values[:7] + values[1:8]) / 2
    codes = torch.bucketize(groups.abs() / steps, midpoints) + 8 * (groups < 0)
    packed = codes.flatten(1).to(torch.uint8)
    parts = {
        "weight": packed[:, 0::2] | packed[:, 1::2] << 4,
        "weight_scale": group_scales,
        "weight_scale_2": scale,
        "input_scale": torch.tensor(LARGEST_ACTIVATION / (6 * FP8_MAX)),
    }
    return parts, (values[codes] * steps).flatten(1)


def _int4(weight: Tensor) -> Quantized:
    """Quantize as GPTQ stores it: symmetric, transposed, and eight inputs to an int32."""
    import torch

    outputs, inputs = weight.shape
    groups = weight.T.unflatten(0, (-1, 128))
    scales = (groups.abs().amax(1) / 7).bfloat16()
    codes = (groups / scales[:, None]).round().clamp(-8, 7)
    nibbles = (codes.long() + 8).reshape(-1, 8, outputs) << 4 * torch.arange(8)[:, None]
    parts = {
        "qweight": nibbles.sum(1).to(torch.int32),
        "scales": scales,
        "qzeros": torch.full((inputs // 128, outputs // 8), 0x77777777, dtype=torch.int32),
        "g_idx": torch.arange(inputs, dtype=torch.int32) // 128,
    }
    return parts, (codes * scales[:, None]).flatten(0, 1).T


_MODELOPT = {"quant_method": "modelopt", "ignore": UNQUANTIZED}
_BLOCKS = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
_GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": False, "sym": True}
# Each format's quantizer, and its `quantization_config`.
FORMATS: dict[str, tuple[Callable[[Tensor], Quantized], dict[str, Any]]] = {
    "bf16": (_bf16, {}),
    "fp8": (_fp8, _MODELOPT | {"quant_algo": "FP8"}),
    "fp8-blocks": (_fp8_blocks, _BLOCKS | {"ignored_layers": UNQUANTIZED}),
    "nvfp4": (_nvfp4, _MODELOPT | {"quant_algo": "NVFP4", "group_size": 16}),
    "int4": (_int4, _GPTQ | {"modules_in_block_to_quantize": ["_proj"]}),
}

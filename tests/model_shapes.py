"""Models with the attention and quantisation of those that Spark owners serve, in a few layers.

`nox -s upstream` holds the real vLLM to this table, and `@serving` is the union of its modules.
The back ends, modules and working memory were recorded from the tested versions of vLLM.
"""

import json
import shlex
from dataclasses import dataclass

from sparkwheels.recipes.flashinfer.serving import Attention

GROUP_OF_16 = {"group_size": 16, "ignore": ["lm_head"]}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4", **GROUP_OF_16}
TENSOR_FP8 = {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["lm_head"]}
BLOCK_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
MXFP4 = {"quant_method": "mxfp4"}
INT4 = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "ignore": ["lm_head"],
    "config_groups": {
        "all": {
            "targets": ["Linear"],
            "weights": {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128},
        }
    },
}
GATES = {
    "modules_to_not_convert": [
        f"model.layers.0.linear_attn.in_proj_{end}" for end in ("ba", "b", "a")
    ]
}
FP8_CACHE = "--kv-cache-dtype fp8"
FP8_GEMMS, FP4_GEMM, MOE = ["gemm", "gemm_sm120"], "fp4_gemm_cutlass_sm120", "fused_moe_120"


def drafting(tokens):
    return f"""{FP8_CACHE} -sc '{{"method": "mtp", "num_speculative_tokens": {tokens}}}'"""


def model(architecture, model_type, heads, kv_heads, head_size, quantization=None, **settings):
    return {
        "architectures": [architecture],
        "model_type": model_type,
        "dtype": "bfloat16",
        "vocab_size": 32768,
        "max_position_embeddings": 32768,
        "num_hidden_layers": 2,
        "hidden_size": 4096,
        "intermediate_size": 8192,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        **({"quantization_config": quantization} if quantization else {}),
        **settings,
    }


def llama(quantization=None):
    return model("LlamaForCausalLM", "llama", 32, 8, 128, quantization)


def qwen_moe(quantization):
    experts = {"num_experts": 32, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
    return model("Qwen3MoeForCausalLM", "qwen3_moe", 32, 4, 128, quantization, **experts)


def qwen_hybrid(heads, kv_heads, quantization=None):
    return model(
        *("Qwen3NextForCausalLM", "qwen3_next", heads, kv_heads, 256, quantization),
        layer_types=["linear_attention", "full_attention"],
        num_experts=8,
        num_experts_per_tok=2,
        num_nextn_predict_layers=1,
    )


GPT_OSS = model(
    *("GptOssForCausalLM", "gpt_oss", 64, 8, 64, MXFP4),
    hidden_size=2880,
    intermediate_size=2880,
    num_local_experts=8,
)
MINIMAX = model(
    *("MiniMaxM2ForCausalLM", "minimax_m2", 48, 8, 128, BLOCK_FP8),
    intermediate_size=1536,
    num_local_experts=16,
    rotary_dim=64,
    scoring_func="sigmoid",
    use_routing_bias=True,
)
GLM = model(
    *("Glm4MoeForCausalLM", "glm4_moe", 96, 8, 128, INT4),
    n_routed_experts=16,
    num_nextn_predict_layers=1,
)
NEMOTRON = model(
    *("NemotronHForCausalLM", "nemotron_h", 32, 2, 128, NVFP4),
    num_hidden_layers=3,
    hybrid_override_pattern="M*E",
    moe_intermediate_size=1024,
    moe_shared_expert_intermediate_size=2048,
    num_nextn_predict_layers=1,
    mtp_hybrid_override_pattern="*E",
)
LATENT = {"first_k_dense_replace": 1, "n_routed_experts": 16, "n_group": 1, "topk_group": 1}
DEEPSEEK_V3 = model("DeepseekV3ForCausalLM", "deepseek_v3", 32, 32, 64, BLOCK_FP8, **LATENT)
GLM_SPARSE = model("GlmMoeDsaForCausalLM", "glm_moe_dsa", 64, 64, 64, NVFP4, **LATENT)
DEEPSEEK_V4 = model(
    *("DeepseekV4ForCausalLM", "deepseek_v4", 64, 1, 512, BLOCK_FP8 | {"scale_fmt": "ue8m0"}),
    num_hidden_layers=3,
    compress_ratios=[0, 4, 128],
    compress_rope_theta=160000,
    expert_dtype="fp4",
    hc_eps=1e-6,
    hc_mult=4,
    hc_sinkhorn_iters=20,
    hidden_act="silu",
    index_head_dim=128,
    index_n_heads=64,
    index_topk=512,
    moe_intermediate_size=2048,
    n_routed_experts=16,
    n_shared_experts=1,
    norm_topk_prob=True,
    num_experts_per_tok=6,
    num_hash_layers=1,
    o_groups=8,
    o_lora_rank=1024,
    q_lora_rank=1024,
    qk_rope_head_dim=64,
    rms_norm_eps=1e-6,
    rope_scaling={"type": "yarn", "factor": 4, "original_max_position_embeddings": 8192},
    rope_theta=10000,
    routed_scaling_factor=1.5,
    scoring_func="sqrtsoftplus",
    sliding_window=128,
    swiglu_limit=10.0,
    topk_method="noaux_tc",
)


@dataclass(frozen=True)
class Shape:
    config: dict
    flags: str
    backends: str  # Of attention, sorted.
    loads: list  # Besides `sampling`: names of modules, and kinds of attention layer.
    weights: float  # In GiB on each node, like the next.
    working: float

    @property
    def words(self):
        return ("--max-num-seqs", "16", *shlex.split(self.flags))

    @property
    def modules(self):
        names = [[each] if isinstance(each, str) else each.modules() for each in self.loads]
        return {"sampling"}.union(*names)


def write_model(folder, config):
    """Write a model's small files, with a tokenizer of three words."""
    vocabulary = {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "b": 2}, "unk_token": "?"}
    files = {
        "config.json": config,
        "tokenizer.json": {"version": "1.0", "added_tokens": [], "model": vocabulary},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "?"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def sinks(kv_dtype):
    return [Attention(64, 8, kv_dtype, window, sinks=True) for window in (False, True)]


def hybrid(ratio):
    return Attention(256, ratio, longest_query=8)


HYBRID = "FLASHINFER GDN_ATTN"
SHAPES = {
    "llama-bf16": Shape(llama(), "", "FLASH_ATTN", [], 1.031, 1.9),
    "llama-fp8": Shape(
        llama(TENSOR_FP8), FP8_CACHE, "FLASHINFER", [Attention(128, 4), *FP8_GEMMS], 0.766, 2.7
    ),
    "minimax-fp8": Shape(
        MINIMAX, f"{FP8_CACHE} -tp 2", "FLASHINFER", [Attention(128, 6)], 0.593, 2.8
    ),
    "qwen-moe-nvfp4": Shape(
        qwen_moe(NVFP4), FP8_CACHE, "FLASHINFER", [Attention(128, 8), FP4_GEMM, MOE], 0.864, 2.7
    ),
    "glm-int4-mtp": Shape(
        GLM, drafting(7), "FLASHINFER", [Attention(128, 12, longest_query=8)], 1.056, 3.4
    ),
    "sliding-window": Shape(
        model("MistralForCausalLM", "mistral", 96, 8, 128, INT4, sliding_window=512),
        FP8_CACHE,
        "FLASHINFER",
        [Attention(128, 12, window=True)],
        0.71,
        2.7,
    ),
    "nemotron-nvfp4-mtp": Shape(
        NEMOTRON,
        drafting(15),
        "FLASHINFER MAMBA2_ATTN",
        [Attention(128, 16, longest_query=16), FP4_GEMM, MOE],
        0.701,
        3.4,
    ),
    "hybrid-4-bf16-mtp": Shape(
        qwen_hybrid(16, 4), drafting(7), HYBRID, [hybrid(4), MOE], 1.228, 3.3
    ),
    "hybrid-6-int4-mtp": Shape(
        qwen_hybrid(24, 4, INT4), drafting(7), HYBRID, [hybrid(6)], 0.715, 3.3
    ),
    "hybrid-8-nvfp4-mtp": Shape(
        qwen_hybrid(16, 2, NVFP4),
        f"{drafting(7)} --moe-backend marlin",
        HYBRID,
        [hybrid(8), FP4_GEMM],
        0.748,
        3.4,
    ),
    "hybrid-16-fp8-mtp": Shape(
        qwen_hybrid(32, 2, BLOCK_FP8 | GATES),
        f"{drafting(7)} -tp 2",
        HYBRID,
        [hybrid(16)],
        0.48,
        3.2,
    ),
    "gpt-oss": Shape(GPT_OSS, "", "FLASHINFER", sinks("bf16"), 0.697, 2.7),
    "gpt-oss-fp8-cache": Shape(GPT_OSS, FP8_CACHE, "FLASHINFER", sinks("e4m3"), 0.697, 2.7),
    "deepseek-v3-fp8": Shape(DEEPSEEK_V3, "", "TRITON_MLA", [], 1.089, 4.5),
    "deepseek-v4": Shape(
        DEEPSEEK_V4,
        f"{FP8_CACHE} -tp 2 --block-size 256",
        "CompressorBackend DEEPSEEK_SPARSE_SWA DEEPSEEK_V4_INDEXER FLASHINFER_MLA_SPARSE_DSV4",
        ["sparse_mla_sm120"],
        1.813,
        2.9,
    ),
    "glm-sparse-nvfp4": Shape(
        GLM_SPARSE,
        f"{FP8_CACHE} -tp 4",
        "DEEPSEEK_V32_INDEXER FLASHINFER_MLA_SPARSE_SM120",
        ["sparse_mla_sm120", FP4_GEMM, MOE],
        0.324,
        2.5,
    ),
    "b12x-nvfp4": Shape(
        qwen_moe(NVFP4),
        f"{FP8_CACHE} --attention-backend B12X --linear-backend b12x --moe-backend b12x",
        "B12X",
        [],
        0.864,
        1.9,
    ),
    "b12x-fp8": Shape(
        llama(BLOCK_FP8), "--attention-backend B12X --linear-backend b12x", "B12X", [], 0.766, 1.9
    ),
    "flashinfer-b12x": Shape(
        qwen_moe(NVFP4),
        "--linear-backend flashinfer_b12x --moe-backend flashinfer_b12x",
        "FLASH_ATTN",
        [],
        0.864,
        2.0,
    ),
}

"""Generate a FlashInfer module from its name.

A module's name spells out the arguments of the function that generated it. Each family below reads
them back and calls that function, as FlashInfer itself does at run time.
"""

import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

Spec = Any  # FlashInfer's JitSpec: a module's name, sources and compiler flags.
Generator = Callable[..., Spec]

DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "fp4x2_e2m1": "uint8",  # An NVFP4 cache holds two values in each byte.
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
}
FAMILIES: dict[re.Pattern[str], Generator] = {}

# Stretches that the names of several attention families have in common.
QKVO = "dtype_q_{dtype_q}_dtype_kv_{dtype_kv}_dtype_o_{dtype_o}"
INDEX = "dtype_idx_{dtype_idx}"
HEADS = "head_dim_qk_{head_dim_qk}_head_dim_vo_{head_dim_vo}"
POSITIONS = "posenc_{pos_encoding_mode}"
MASKS = "use_swa_{use_sliding_window}_use_logits_cap_{use_logits_soft_cap}"
PREFILL = "f16qk_{use_fp16_qk_reduction}(?P<use_token_head_sf>_token_head_sf)?(?P<sm90>_sm90)?"
XQA_SHAPE = (
    "page_size_{page_size}_head_dim_{head_dim}_head_group_ratio_{head_group_ratio}"
    "_use_sliding_window_{use_sliding_window}"
)


def generate(name: str) -> Spec | None:
    """Return the module of this name, or None if the name belongs to no family.

    Raises whatever FlashInfer does when it cannot make the module for this arch or version.
    """
    for pattern, generator in FAMILIES.items():
        if match := pattern.fullmatch(name):
            fields = {key: _value(key, text) for key, text in match.groupdict().items() if text}
            spec = generator(**fields)
            if spec.name != name:
                raise ValueError(f"FlashInfer calls that module {spec.name}")
            return spec
    return None


def modules_without_arguments() -> dict[str, Spec]:
    """Return every module whose generator takes no arguments, on FlashInfer's own list or not."""
    packages = [module for name, module in sys.modules.items() if name.startswith("flashinfer.")]
    generators = {
        name: value
        for package in packages
        for name, value in vars(package).items()
        if re.fullmatch(r"gen_\w+_module\w*", name) and inspect.isfunction(value)
    }
    specs = {}
    for _, generator in sorted(generators.items()):
        with suppress(Exception):  # It needs arguments, another GPU, or a download.
            spec = generator()
            if hasattr(spec, "write_ninja"):  # CuTe-DSL modules have no build file.
                specs[spec.name] = spec
    return specs


def with_same_code(spec: Spec) -> Spec:
    """Return the module to compile in place of this one: itself, unless others share its code.

    Speculative XQA has a module for each number of tokens, but only Hopper's kernel reads that
    number. For any other GPU, one compile serves them all.
    """
    match = re.fullmatch(r"(xqa_.*_use_spec_dec_True_spec_q_seq_len)_\d+", spec.name)
    if not match or any("SPEC_Q_SEQ_LEN" in source.read_text() for source in spec.sources):
        return spec
    return generate(f"{match[1]}_2")


def family(*stretches: str) -> Callable[[Generator], Generator]:
    """Register a generator for the names that match. Each {field} becomes one of its arguments."""
    regex = re.sub(r"\{(\w+)\}", r"(?P<\1>fp4x2_e2m1|[A-Za-z0-9]+)", "_".join(stretches))

    def register(generator: Generator) -> Generator:
        FAMILIES[re.compile(regex)] = generator
        return generator

    return register


def _value(field: str, text: str) -> Any:
    """Return the argument that a part of a name stands for."""
    if field in ("use_ragged_q", "use_token_head_sf", "v_sf_swizzled"):
        return True
    if text in DTYPES:
        return getattr(import_module("torch"), DTYPES[text])
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if text.isdecimal() else text


def _attention() -> Any:
    return import_module("flashinfer.jit.attention.modules")


def _backend(sm90: str) -> str:
    return "fa3" if sm90 else "fa2"


@family(
    "xqa_input_{input_dtype}_kv_cache_{kv_cache_dtype}_output_{output_dtype}",
    XQA_SHAPE,
    "use_spec_dec_(?:True|False)_spec_q_seq_len_{q_seq_len}(?P<use_ragged_q>_ragged_q)?",
)
def _xqa(**fields: Any) -> Spec:
    return import_module("flashinfer.jit.xqa").gen_xqa_module(**fields)


@family("xqa_mla_input_{input_dtype}_kv_cache_{kv_cache_dtype}", XQA_SHAPE)
def _xqa_mla(**fields: Any) -> Spec:
    return import_module("flashinfer.jit.xqa").gen_xqa_module_mla(**fields)


@family(
    "batch_prefill_with_kv_cache",
    f"{QKVO}_{INDEX}_{HEADS}_{POSITIONS}_{MASKS}",
    PREFILL + r"(?P<strides>\w*_kv_stride_\w+)?",
)
def _batch_prefill(sm90: str = "", strides: str = "", **fields: Any) -> Spec:
    generator = {
        "": "gen_batch_prefill_module",
        "_kv_stride_equal": "_gen_batch_prefill_primary_module",
        "_kv_stride_independent": "_gen_batch_prefill_independent_full_module",
        "_paged_kv_stride_independent": "_gen_batch_prefill_independent_paged_module",
    }[strides]
    return getattr(_attention(), generator)(_backend(sm90), **fields)


@family(
    "batch_prefill_attention_sink_{q_data_type}_{kv_data_type}_{head_dim_qk}_{head_dim_vo}",
    "posenc_{positions}_f16qk_{use_fp16_qk_reduction}_swa_{window}_{backend}",
)
def _batch_prefill_with_sinks(positions: int, window: bool, **fields: Any) -> Spec:
    """This family has no generator of its own: its wrapper class works out the arguments."""
    wrapper = import_module("flashinfer").BatchAttentionWithAttentionSinkWrapper
    backend, arguments, keywords = wrapper._sink_jit_args(
        device=None,  # Used only to choose a backend, which the name gives.
        pos_encoding_mode=import_module("flashinfer.utils").PosEncodingMode(positions).name,
        window_left=0 if window else -1,
        **fields,
    )
    return _attention().gen_customize_batch_prefill_module(backend, *arguments, **keywords)


@family(
    "batch_prefill_with_bidirectional_ranges",
    f"{QKVO}_{INDEX}_{HEADS}(?P<v_sf_swizzled>_v_sf_swizzled)?",
)
def _batch_prefill_with_bidirectional_ranges(**fields: Any) -> Spec:
    return _attention().gen_batch_prefill_bidirectional_ranges_module(**fields)


@family("single_prefill_with_kv_cache", QKVO, HEADS, POSITIONS, MASKS, PREFILL)
def _single_prefill(sm90: str = "", **fields: Any) -> Spec:
    return _attention().gen_single_prefill_module(_backend(sm90), **fields)


@family("batch_decode_with_kv_cache", QKVO, INDEX, HEADS, POSITIONS, MASKS)
def _batch_decode(**fields: Any) -> Spec:
    return _attention().gen_batch_decode_module(**fields)


@family("single_decode_with_kv_cache", QKVO, HEADS, POSITIONS, MASKS)
def _single_decode(**fields: Any) -> Spec:
    return _attention().gen_single_decode_module(**fields)


@family(
    "batch_attention_with_kv_cache",
    f"{QKVO}_{INDEX}_{HEADS}_{POSITIONS}",
    "use_logits_soft_cap_{use_logits_soft_cap}",
    r"use_profiler_{use_profiler}(?P<strides>_kv_stride_\w+)?",
)
def _batch_attention(strides: str = "", **fields: Any) -> Spec:
    generator = {
        "": "gen_batch_attention_module",
        "_kv_stride_equal": "_gen_batch_attention_primary_module",
        "_kv_stride_independent": "_gen_batch_attention_independent_module",
    }[strides]
    return getattr(_attention(), generator)(**fields)


@family(
    "batch_mla_attention",
    f"{QKVO}_{INDEX}",
    "head_dim_ckv_{head_dim_ckv}_head_dim_kpe_{head_dim_kpe}",
    r"profiler_{use_profiler}(?:_planabi\d+)?(?P<sm90>_sm90)?",
)
def _batch_mla(sm90: str = "", **fields: Any) -> Spec:
    return _attention().gen_batch_mla_module(_backend(sm90), **fields)


@family(
    "selective_state_update_s_{state_dtype}_i_{input_dtype}_w_{weight_dtype}_a_{matrixA_dtype}",
    "si_{stateIndex_dtype}_d_{dim}_ds_{dstate}_nt_{ntokens_mtp}_cs_{cu_seqlens_dtype}",
    "na_{num_accepted_tokens_dtype}(?:_sc_{state_scale_dtype})?(?:_pr_{philox_rounds})?"
    "(?P<gpu>_sm90|_sm100)?",
)
def _mamba_state_update(gpu: str = "", state_scale_dtype: Any = None, **fields: Any) -> Spec:
    mamba = import_module("flashinfer.jit.mamba")
    generator = getattr(mamba, f"gen_selective_state_update{gpu}_module")
    return generator(state_scale_dtype=state_scale_dtype, **fields)

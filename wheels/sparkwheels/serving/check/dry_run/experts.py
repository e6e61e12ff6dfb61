"""Save time on a mixture of experts, whose weights vLLM repacks one expert at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .stand_ins import returning


@contextmanager
def sharing_alike_experts(model: Any) -> Iterator[None]:
    """Let the block repack only the first of each kind of expert layer. The others then copy it.

    With no data, layers of the same shapes and method give the same result.
    """
    firsts: dict[str, Any] = {}
    copies = []
    for layer in model.modules():
        weights = {name: (p.shape, p.dtype) for name, p in layer.named_parameters(recurse=False)}
        if not any(name.startswith("w13_") for name in weights):
            continue
        first = firsts.setdefault(f"{type(layer.quant_method)} {weights}", layer)
        if layer.quant_method is not first.quant_method:
            layer.quant_method.process_weights_after_loading = returning(None)
            copies.append((layer, first))
    yield
    for layer, first in copies:
        vars(layer).update(vars(first))
        # A real layer has weights of its own, and their memory must be counted.
        layer.own_weights = [torch.empty_like(p) for p in first.parameters(recurse=False)]

"""Run CUDA code on torch's meta device, where a tensor has a shape and a type but no data."""

import weakref
from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .operators import RESULTS

CUDA, META = torch.device("cuda", 0), torch.device("meta")
PAGE = 2 << 20
CUDA_KEYS = torch.DispatchKeySet(torch.DispatchKey.CUDA)
DISGUISE: dict[Any, object] = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,
    Tensor.is_meta.__get__: False,
    Tensor.get_device: 0,
}
# These allocate nothing, and are most of all calls.
DESCRIBING = {
    *(Tensor.shape.__get__, Tensor.dtype.__get__, Tensor.ndim.__get__, torch.device),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.stride, Tensor.is_contiguous),
    *(Tensor.element_size, Tensor.storage_offset, Tensor.untyped_storage),
}
READS = {
    *(Tensor.item, Tensor.tolist, Tensor.cpu, Tensor.nonzero, Tensor.unique, torch.unique),
    *(Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__index__, Tensor.__format__),
    *(torch.equal, torch.allclose, Tensor.equal, Tensor.allclose),
}
WRITES = {Tensor.copy_, Tensor.__setitem__}  # Into the first argument, which may be on the CPU.
# vLLM validates weights by asking whether any element is bad. None is.
ANY = {torch.any, Tensor.any}


class MetaAsCuda(TorchFunctionMode):  # type: ignore[misc]
    """Put what is meant for the GPU on the meta device, and count the bytes that it would take.

    To Python code such a tensor is on `cuda:0`, and all its elements read as 1.
    """

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        """`on_failure` gets the error of each operator that is skipped, for the run to go on."""
        super().__init__()
        self.on_failure = on_failure
        self.allocated = 0
        self.peak = 0
        self.namespaces: set[str] = set()  # Of the operators that were called.
        self.guessed: set[str] = set()  # Operators whose results may have the wrong shape.
        self._on_gpu: dict[int, bool] = {}  # By storage. vLLM has meta tensors of its own too.
        self._addresses: MutableMapping[Any, int] = weakref.WeakKeyDictionary()
        self._next_address = PAGE

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in DESCRIBING:
            return func(*args, **kwargs)
        if func in DISGUISE and self._is_on_gpu(args[0]):
            return DISGUISE[func]
        if func is Tensor.data_ptr and self._is_on_gpu(args[0]):
            return self._address(args[0])
        wants_meta = _device_type(_target_device(func, args, kwargs)) == "meta"
        if isinstance(func, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
            result = self._call_operator(func, args, kwargs)
        elif wants_meta and func is Tensor.to:
            result = func(*args, **kwargs).clone()
        else:
            result = _call_function(func, list(args), dict(kwargs))
        for tensor in result if isinstance(result, tuple) else (result,):
            if isinstance(tensor, Tensor) and tensor.is_meta:
                self._track(tensor.untyped_storage(), on_gpu=not wants_meta)
        return result

    def bytes_in_use(self, device: object = None) -> int:
        return self.allocated

    def _is_on_gpu(self, tensor: Tensor) -> bool:
        return tensor.is_meta and self._on_gpu.get(id(tensor.untyped_storage()), True)

    def _address(self, tensor: Tensor) -> int:
        """Give each storage a range of its own: some kernels check that buffers do not overlap."""
        storage = tensor.untyped_storage()
        if storage not in self._addresses:
            self._addresses[storage] = self._next_address
            self._next_address += (storage.nbytes() // PAGE + 1) * PAGE
        return int(self._addresses[storage] + tensor.storage_offset() * tensor.element_size())

    def _call_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        overload = getattr(operator, "default", operator)
        namespace, _, name = getattr(overload, "_name", "aten::").partition("::")
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        if namespace == "aten" or not (tensors or namespace == "vllm" or name in RESULTS):
            return operator(*args, **kwargs)
        if tensors:
            self.namespaces.add(namespace)
        if namespace == "vllm":
            return self._call_python_operator(overload, args, kwargs)
        if name in RESULTS:
            return RESULTS[name](*args, **kwargs)
        if not overload._schema.returns:
            return None  # A compiled kernel that only fills its arguments.
        try:
            return operator(*args, **kwargs)
        except (NotImplementedError, TypeError):
            self.guessed.add(f"{namespace}::{name}")
            return torch.empty_like(tensors[0])

    def _call_python_operator(self, overload: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run the CUDA version of one of vLLM's operators: it is these that call FlashInfer."""
        try:
            with self:
                kernel = torch.library.get_kernel(overload, "CUDA")
                return kernel.call_boxed(CUDA_KEYS, *args, **kwargs)
        except Exception as error:
            self.on_failure(error)
            return overload(*args, **kwargs) if overload._schema.returns else None

    def _track(self, storage: torch.UntypedStorage, on_gpu: bool) -> None:
        if id(storage) in self._on_gpu:
            return
        size = storage.nbytes() if on_gpu else 0
        self._on_gpu[id(storage)] = on_gpu
        self.allocated += size
        self.peak = max(self.peak, self.allocated)
        weakref.finalize(storage, self._free, id(storage), size)

    def _free(self, identity: int, size: int) -> None:
        del self._on_gpu[identity]
        self.allocated -= size


def _call_function(func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    if func is Tensor.cuda:
        return args[0].to(META)
    if func is Tensor.pin_memory or func is Tensor.record_stream:
        return args[0]
    if func is Tensor.is_pinned:
        return True
    if func in ANY and len(args) == 1 and not kwargs and args[0].is_meta:
        return torch.tensor(False, device="cpu")
    if func is torch.repeat_interleave and args and hasattr(args[-1], "values_given"):
        kwargs.setdefault("output_size", sum(args[-1].values_given))
    kwargs.pop("pin_memory", None)
    target = _device_type(_target_device(func, args, kwargs))
    if target == "cuda" and "device" in kwargs:
        kwargs["device"] = META
    elif target == "cuda":
        args[1] = META
    elif target == "cpu" or func in READS or (func in WRITES and not args[0].is_meta):
        args = [_readable(arg) for arg in args]
    result = func(*args, **kwargs)
    if func is torch.tensor and args and isinstance(args[0], list):
        result.values_given = args[0]  # The shape of a later result may depend on them.
    return result


def _target_device(func: Any, args: Any, kwargs: dict[str, Any]) -> object:
    if func is Tensor.to and len(args) > 1:
        return args[1]
    return kwargs.get("device")


def _device_type(device: object) -> str:
    if isinstance(device, str | torch.device):
        return str(device).partition(":")[0]
    return "cuda" if isinstance(device, int) else ""


def _readable(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_meta:
        return torch.ones((), dtype=value.dtype, device="cpu").expand(value.shape)
    return value

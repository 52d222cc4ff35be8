"""The state of PyTorch that decides how to run, and host arrays as device constants.

PyTorch has no public way to query most of this, so every use of its private names is here.
"""

import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

_MAX_CONSTANT_BYTES, _MAX_CONSTANT_COUNT = 1 << 27, 1024
_PLAIN_TYPES = Tensor, torch.nn.Parameter
_constants: dict[tuple[Any, ...], Tensor] = {}  # From the least recently used to the most.
_captured_constants: dict[int, Tensor] = {}  # A CUDA graph stores addresses, so these are never freed.
_constants_lock = threading.Lock()


def is_eager(*tensors: Tensor) -> bool:
    """Return whether `tensors` have memory to read, and no transform or tracer must see the operations on them."""
    if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack():
        return False
    for tensor in tensors:
        if type(tensor) not in _PLAIN_TYPES or not torch._C._has_storage(tensor) or not tensor.data_ptr():
            return False
    return True


def is_forward_mode() -> bool:
    """Return whether forward-mode differentiation is active, as in `torch.func.jvp` and `hessian`."""
    return forward_ad._current_level >= 0


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def load_constant(array: NDArray[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return `array` as a tensor, which must not be modified. Only the first call for an array copies it to a GPU."""
    if device.type == "cpu":
        return torch.tensor(np.ascontiguousarray(array), dtype=dtype)
    key = array.tobytes(), array.dtype, array.shape, dtype, device
    with _constants_lock:
        if (tensor := _constants.pop(key, None)) is None:
            while len(_constants) >= _MAX_CONSTANT_COUNT or sum(len(k[0]) for k in _constants) > _MAX_CONSTANT_BYTES:
                del _constants[next(iter(_constants))]
            with _disable_current_modes(), torch._C._DisableFuncTorch(), torch.inference_mode(False):
                tensor = torch.tensor(np.ascontiguousarray(array), dtype=dtype).to(device, non_blocking=True)
        _constants[key] = tensor
    if is_capturing(device):
        _captured_constants[id(tensor)] = tensor
    return torch.ops.aten.lift_fresh_copy(tensor) if torch._C._len_torch_dispatch_stack() else tensor

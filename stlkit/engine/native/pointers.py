"""Addresses, pointers and records.

Kernels take addresses instead of arrays, so one compiled version serves any number of signals of any rank, and inner
loops have no index checks. Callers keep the arrays alive, contiguous and of the right dtype. Outside this package an
address is opaque, and offsets count elements.
"""

import annotationlib
import ctypes
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from stlkit.engine.native.jit import intrinsic, quick_kernel

type Ints = NDArray[np.int64]
type Address = int
type Pointer = Any  # Indexed like an array, inside kernels only.

_FIELD_TYPES: dict[object, Any] = {float: ctypes.c_double, Address: ctypes.c_void_p}


def _make_accessor(result_type: Any, item_size: int) -> Callable[[Address | Pointer, int], Any]:
    """Return an intrinsic `(base, offset)` that casts `base`, advanced by `offset` items, to `result_type`."""

    def access(_typing_context: Any, base: Any, _offset: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            address, offset = arguments
            address = builder.ptrtoint(address, offset.type) if address.type.is_pointer else address
            address = builder.add(address, builder.mul(offset, offset.type(item_size)))
            target_type = context.get_value_type(result_type)
            return builder.inttoptr(address, target_type) if target_type.is_pointer else address

        return result_type(base if isinstance(base, numba.types.CPointer) else numba.int64, numba.int64), generate

    return intrinsic(access)


as_floats = _make_accessor(numba.types.CPointer(numba.float64), 8)
as_ints = _make_accessor(numba.types.CPointer(numba.int64), 8)
offset_address = _make_accessor(numba.int64, 8)


def define_record(cls: type[ctypes.Structure]) -> tuple[np.dtype[np.void], Callable[[Address, int], Any]]:
    """Turn the annotations of `cls` into 64-bit fields, which Python and kernels both access by name.

    Returns the dtype and the kernel accessor `(address, index)`. A record with an `Address` cannot be pickled.
    """
    annotations = annotationlib.get_annotations(cls).items()
    cls._fields_ = [(name, _FIELD_TYPES.get(kind, ctypes.c_int64)) for name, kind in annotations]
    dtype = np.dtype([(name, np.float64 if kind is float else np.int64) for name, kind in annotations])
    return dtype, _make_accessor(numba.from_dtype(dtype), dtype.itemsize)


def get_buffer_address(buffer: Any) -> Address:
    """Return the address of a record, or of a contiguous array of any dtype and rank."""
    return ctypes.addressof(buffer) if isinstance(buffer, ctypes.Structure) else int(buffer.ctypes.data)


@quick_kernel
def get_address(vector: NDArray[Any]) -> Address:
    """Return the address of a 1-D array. This is several times faster than `get_buffer_address`."""
    return np.int64(vector.ctypes.data)  # type: ignore[return-value]

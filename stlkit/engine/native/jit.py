"""The decorators that compile kernels with numba."""

from collections.abc import Callable
from typing import Any, Protocol, cast

import numba
import numba.extending

from stlkit.engine.native.cache import attach_cache

# Kernels allocate nothing, so they need no reference counting. Fast-math is off, because infinities are valid values.
COMPILER_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


class KernelDecorator(Protocol):
    def __call__[F: Callable[..., Any]](self, function: F, /) -> F: ...


def make_kernel_decorator(**options: Any) -> KernelDecorator:
    """Return a decorator like `numba.njit(**options)`, whose disk cache tracks the kernel's dependencies."""
    sorted_options = {name: sorted(value) if isinstance(value, set) else value for name, value in options.items()}

    def compile_kernel[F: Callable[..., Any]](function: F) -> F:
        attach_cache(dispatcher := numba.njit(**options)(function), function, sorted_options)
        return cast(F, dispatcher)

    return compile_kernel


_OPTIONS: dict[str, Any] = COMPILER_OPTIONS | {"no_cfunc_wrapper": True}
_HELPER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
# Entry points from Python. A quick kernel keeps the GIL, because releasing it would cost more than the call.
kernel, quick_kernel = make_kernel_decorator(**_OPTIONS, nogil=True), make_kernel_decorator(**_OPTIONS)
# Callable only from compiled code.
helper = cast(KernelDecorator, numba.njit(**_HELPER_OPTIONS))
inline = cast(KernelDecorator, numba.njit(**_HELPER_OPTIONS, forceinline=True))
intrinsic = cast(Callable[[Callable[..., Any]], Callable[..., Any]], numba.extending.intrinsic)

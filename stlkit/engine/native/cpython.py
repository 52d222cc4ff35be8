"""CPython's stable ABI for compiled code, which represents each Python object by its address."""

import ctypes
from collections.abc import Callable
from typing import Any

from numba.core.ccallback import CFunc
from numba.core.types import ExternalFunction, float64, int64, void

from stlkit.engine.native.cache import attach_cache
from stlkit.engine.native.jit import COMPILER_OPTIONS

_declare: Callable[..., Any] = ExternalFunction
get_type = _declare("Py_TYPE", int64(int64))
get_tuple_item = _declare("PyTuple_GetItem", int64(int64, int64))
get_dict_item = _declare("PyDict_GetItem", int64(int64, int64))
get_dict_size = _declare("PyDict_Size", int64(int64))
unbox_float = _declare("PyFloat_AsDouble", float64(int64))
unbox_int = _declare("PyLong_AsSsize_t", int64(int64))
box_float = _declare("PyFloat_FromDouble", int64(float64))
add_reference = _declare("Py_NewRef", int64(int64))
get_error = _declare("PyErr_Occurred", int64())
clear_error = _declare("PyErr_Clear", void())
call_object = _declare("PyObject_Vectorcall", int64(int64, int64, int64, int64))

_METH_FASTCALL_KEYWORDS = 0x82
_NEW_FUNCTION_TYPE = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_function = _NEW_FUNCTION_TYPE(("PyCFunction_NewEx", ctypes.pythonapi))


class BuiltinDefinition(ctypes.Structure):
    """A PyMethodDef for `function(self, arguments, argument_count, keyword_names)`. It must outlive its bindings."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))

    def __init__(self, name: bytes, function: Callable[..., Any], doc: bytes) -> None:
        self._cfunc = cfunc = CFunc(function, ((int64,) * 4, int64), locals={}, options=COMPILER_OPTIONS)
        attach_cache(cfunc, function, COMPILER_OPTIONS)
        cfunc.compile()
        super().__init__(name, cfunc.address, _METH_FASTCALL_KEYWORDS, doc)

    def bind(self, closure: tuple[Any, ...]) -> Callable[..., Any]:
        """Return a built-in function whose `self` argument is `closure`."""
        function: Callable[..., Any] = _new_function(ctypes.addressof(self), closure, None)
        return function

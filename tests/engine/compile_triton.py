"""Compiles the Triton kernels for sm_90, which needs no GPU: a sample of their variants, or with `--all` every one."""

import sys
from itertools import product

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from stlkit.engine.backends.tensor.ranges import MAX, PAIR, SINCE, SUM, UNTIL
from stlkit.engine.backends.tensor.triton_kernels import _reduce_tasks

# The pointers that a launch does not pass.
OMITTED = {
    "registers": ["d_values", "d_others", "indices", "scratch"],
    "forward": ["d_values", "d_others"],
    "backward": ["indices"],
}
VARIANTS = [(MAX, 1e37, "registers", "fp32"), (UNTIL, None, "backward", "fp32"), (SUM, None, "forward", "fp64")]
VARIANTS += [(PAIR, 1e37, "backward", "fp64")]
if "--all" in sys.argv:
    VARIANTS = product([MAX, SUM, UNTIL, SINCE, PAIR], [None, 1e37], OMITTED, ["fp32", "fp64"])

for reduction, limit, phase, dtype in VARIANTS:
    constants = {"REDUCTION": reduction, "LIMIT": limit, "HEIGHT": 2, "WIDTH": 1 if reduction == PAIR else 16}
    constants |= dict.fromkeys(OMITTED[phase])
    signature = {parameter.name: parameter.annotation_type or "i32" for parameter in _reduce_tasks.params}
    signature |= dict.fromkeys(["values", "others", "d_values", "d_others", "result", "scratch"], f"*{dtype}")
    signature |= {"indices": "*i64"} | dict.fromkeys(constants, "constexpr")
    options = {"num_warps": 1, "enable_fp_fusion": True}
    assert triton.compile(ASTSource(_reduce_tasks, signature, constants), GPUTarget("cuda", 90, 32), options).asm[
        "cubin"
    ]

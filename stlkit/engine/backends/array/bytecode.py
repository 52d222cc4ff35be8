"""IR -> bytecode: one record per step, with window bounds resolved for one clock."""

import ctypes
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from stlkit.engine.backends.protocol import emit_step
from stlkit.engine.ir import STRICT_POLARITY, Margin, Max, Plan, Ref, Window, WindowReduce, WindowUntil
from stlkit.engine.native.edge_kernels import EDGE_STEP
from stlkit.engine.native.pointers import define_record
from stlkit.engine.windows import resolve_edges
from stlkit.language import ast
from stlkit.signals import Clock

type Bytecode = NDArray[np.void]

OP_MARGIN, OP_MAX, OP_WINDOW_MAX, OP_WINDOW_UNTIL, OP_OUTPUT = range(5)
WINDOW_BUFFER_COUNT = 3  # The indices of a window's two edges, and its partial results.
_REDUCTION_OPCODES = {"max": OP_WINDOW_MAX}


class Instruction(ctypes.Structure):
    opcode: int
    slot: int  # The buffer that receives the result.
    polarity: float  # -1, 0 or 1
    has_strict_polarity: int
    left: int  # Instruction indices. A unary instruction has left == right, and a margin has -1 in both.
    right: int
    left_sign: float
    right_sign: float
    leaf: int
    threshold: float
    scale: float
    tie: float
    is_window: int
    past: int
    ignores_overrun: int  # Whether the window is clipped to the log, instead of being unknown outside it.
    first_mode: int
    first_offset: float
    stop_mode: int
    stop_offset: float


INSTRUCTION_DTYPE, as_instruction = define_record(Instruction)


class Program:
    """A `Backend` that emits `code`: an instruction for each step, then one for the output."""

    def __init__(self, plan: Plan, clock: Clock, constants: Mapping[str, float]) -> None:
        self.plan, self._clock, self._constants = plan, clock, constants
        self._leaf_indices = {leaf: index for index, leaf in enumerate(plan.leaves)}
        names = [leaf.name for leaf in plan.leaves if isinstance(leaf, ast.Name)]
        self.bare_signal_names = names if len(names) == len(plan.leaves) else None  # If every leaf is a signal.
        instructions = [emit_step(self, index, step) for index, step in enumerate(plan.steps)]
        for instruction, polarity in zip(instructions, plan.polarities, strict=True):
            instruction.polarity = (polarity > 0) - (polarity < 0)
            instruction.has_strict_polarity = abs(polarity) >= STRICT_POLARITY
        instructions.append(_make_instruction(OP_OUTPUT, [plan.root]))
        self.buffer_count = WINDOW_BUFFER_COUNT + _allocate_slots(instructions)
        self.needs_times = any(row.first_mode != EDGE_STEP or row.stop_mode != EDGE_STEP for row in instructions)
        self.code: Bytecode = np.frombuffer(bytearray().join(instructions), INSTRUCTION_DTYPE)

    def emit_margin(self, index: int, step: Margin) -> Instruction:
        tie = step.get_tie(self.plan.polarities[index])
        leaf = self._leaf_indices[step.leaf]
        return Instruction(OP_MARGIN, left=-1, right=-1, leaf=leaf, threshold=step.threshold, scale=step.scale, tie=tie)

    def emit_max(self, index: int, step: Max) -> Instruction:
        return _make_instruction(OP_MAX, step.operands)

    def emit_window_reduce(self, index: int, step: WindowReduce) -> Instruction:
        return self._set_window(_make_instruction(_REDUCTION_OPCODES[step.reduction], step.operands), step.window)

    def emit_window_until(self, index: int, step: WindowUntil) -> Instruction:
        return self._set_window(_make_instruction(OP_WINDOW_UNTIL, step.operands), step.window)

    def _set_window(self, instruction: Instruction, window: Window) -> Instruction:
        first, stop = resolve_edges(window, self._clock, self._constants)
        instruction.first_mode, instruction.first_offset = first
        instruction.stop_mode, instruction.stop_offset = stop
        instruction.is_window, instruction.past, instruction.ignores_overrun = True, window.past, window.is_gap
        return instruction


def _make_instruction(opcode: int, operands: Sequence[Ref]) -> Instruction:
    left, right = operands[0], operands[-1]
    return Instruction(opcode, left=left.step, right=right.step, left_sign=left.sign, right_sign=right.sign)


def _allocate_slots(instructions: list[Instruction]) -> int:
    """Assign result buffers, reusing each after its last read so that few stay in the CPU cache. Return their count."""
    last_reads = {operand: index for index, row in enumerate(instructions) for operand in (row.left, row.right)}
    free_slots: list[int] = []
    slot_count = 0
    for index, row in enumerate(instructions):
        row.slot = free_slots.pop() if free_slots else slot_count
        slot_count = max(slot_count, row.slot + 1)
        free_slots += (instructions[read].slot for read in {row.left, row.right} - {-1} if last_reads[read] == index)
    return slot_count

"""Built-in calls whose names are not reserved: a `let` or a plugin function of the same name takes precedence.

The parser knows the `let`s but not the plugins. It builds the built-in node, and `apply_overrides` turns that into an
`ast.Call` once the functions are known. Numeric arguments that do not fit the built-in give an `ast.Call` directly,
which `validate_function_names` rejects if no plugin has that name.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from stlkit.errors import Span, SpecError
from stlkit.language import ast
from stlkit.language.aggregates import AGGREGATES

type ParameterKind = Literal["value", "condition", "signal"]

_ARGUMENT_TYPES: dict[ParameterKind, Any] = {"value": ast.Expr, "condition": ast.Formula | ast.Name, "signal": ast.Name}
_EXAMPLE_ARGUMENTS = {"value": "x", "condition": "x > 0", "signal": "x"}


@dataclass(frozen=True, slots=True)
class Signature:
    """The `parameters` of a built-in, and the function that creates its node from the arguments and `span`."""

    parameters: tuple[ParameterKind, ...]
    create_node: Callable[..., ast.Node]


def _create_age(signal: ast.Name, span: Span) -> ast.TimeSince:
    return ast.TimeSince(ast.Updated(signal, span=span), span=span)


SIGNATURES = {
    name: Signature(("condition" if row.takes_formula else "value",), partial(ast.Aggregate, name))
    for name, row in AGGREGATES.items()
} | {
    "value_at": Signature(("value", "condition"), ast.ValueAt),
    "time_since": Signature(("condition",), ast.TimeSince),
    "age": Signature(("signal",), _create_age),
    "updated": Signature(("signal",), ast.Updated),
}


def get_call_form(node: ast.Node) -> tuple[str, tuple[ast.Node, ...]] | None:
    """Return the name and the arguments with which `node` is written, or None if it is not in `SIGNATURES`."""
    match node:
        case ast.Aggregate(function, operand):
            return function, (operand,)
        case ast.ValueAt(operand, condition):
            return "value_at", (operand, condition)
        case ast.TimeSince(ast.Updated(signal)):
            return "age", (signal,)
        case ast.TimeSince(condition):
            return "time_since", (condition,)
        case ast.Updated(signal):
            return "updated", (signal,)
    return None


def make_signature_error(name: str, span: Span | None) -> SpecError:
    parameters = SIGNATURES[name].parameters
    expected = " and ".join("the name of one signal" if kind == "signal" else f"one {kind}" for kind in parameters)
    window = "[-10s, 0]" if name in AGGREGATES else ""
    hint = f"Write it as in `{name}{window}({', '.join(_EXAMPLE_ARGUMENTS[kind] for kind in parameters)})`."
    return SpecError(f"`{name}` takes {expected}", hint, span)


def build_overridable_call(name: str, arguments: list[ast.Node], span: Span, **fields: Any) -> ast.Node | None:
    """Return the node of the built-in `name`, or None if `arguments` do not fit its signature."""
    signature = SIGNATURES[name]
    if len(arguments) != len(signature.parameters):
        return None
    operands: list[ast.Node] = []
    for kind, node in zip(signature.parameters, arguments, strict=True):
        if not isinstance(node, _ARGUMENT_TYPES[kind]) or isinstance(node, ast.Text):
            return None
        is_flag = kind == "condition" and isinstance(node, ast.Name)
        operands.append(ast.Flag(str(vars(node)["name"]), span=node.span) if is_flag else node)
    return signature.create_node(*operands, span=span, **fields)


def convert_to_call(node: ast.Node) -> ast.Call | None:
    """Return the call of a plugin function that is written like `node`, if there can be one."""
    if (form := get_call_form(node)) is None or form[0] in ("min", "max"):
        return None
    if isinstance(node, ast.Aggregate) and (node.window.span or node.window != ast.TO_END):
        return None
    arguments = [ast.Name(item.name, span=item.span) if isinstance(item, ast.Flag) else item for item in form[1]]
    values = tuple(argument for argument in arguments if isinstance(argument, ast.Expr))
    return ast.Call(form[0], values, span=node.span) if len(values) == len(arguments) else None


def apply_overrides[N: ast.Node](root: N, functions: Collection[str] | None) -> N:
    """Return `root` with calls of `functions` instead of the built-in expressions that have their names."""
    # Memoized on the node, since this runs for each evaluation. Without such names, no plugin is loaded.
    if (names := vars(root).get("_overridable_names")) is None:
        calls = (convert_to_call(node) for node in ast.walk(root) if isinstance(node, ast.Expr))
        names = vars(root)["_overridable_names"] = {call.function for call in calls if call}
    if not names or functions is None or not any(name in functions for name in names):
        return root

    def override_node(node: Any) -> Any:
        call = convert_to_call(node) if isinstance(node, ast.Expr) else None
        return ast.map_children(call if call and call.function in functions else node, override_node)

    return ast.map_children(root, override_node)

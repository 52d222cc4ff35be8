"""Translation of the names and arithmetic of another tool's spec."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from stlkit.errors import SpecError, suggest_name
from stlkit.language import arithmetic, ast
from stlkit.language.constants import evaluate_constant
from stlkit.language.functions import FUNCTIONS
from stlkit.language.limits import MAX_DEPTH, make_depth_error
from stlkit.language.syntax import SourceFile, Syntax, Tree, strip_parentheses

_EXPRESSION_TYPES = ("NAME", "NUMBER", "signed", "sample", "sum", "difference", "product", "quotient", "power")
_MATLAB_CONSTANTS = {"inf": math.inf, "Inf": math.inf, "pi": math.pi}


@dataclass
class ExpressionTranslator:
    """Holds the declarations read so far. A redeclared name gets a new output name."""

    source: SourceFile
    tool: str
    output_names: dict[str, str] = field(default_factory=dict)  # Of each constant and definition.
    constants: dict[str, ast.Number] = field(default_factory=dict)  # By output name.
    expression_names: set[str] = field(default_factory=set)  # The output names of numeric definitions.
    referenced_names: set[str] = field(default_factory=set)
    referenced_signals: set[str] = field(default_factory=set)
    declared_signals: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    _depth: int = 0

    @contextmanager
    def track_depth(self, syntax: Syntax) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise make_depth_error(self.source.get_span(syntax))
        yield
        self._depth -= 1

    def make_error(self, syntax: Syntax, reason: str, hint: str | None = None) -> SpecError:
        return self.source.make_error(f"`{self.source.get_snippet(syntax)}` cannot be imported: {reason}", hint, syntax)

    def is_expression(self, syntax: Syntax) -> bool:
        syntax = strip_parentheses(syntax)
        if syntax.type == "NAME" and (name := self.output_names.get(syntax)):
            return name in self.constants or name in self.expression_names
        return syntax.children[0] not in ("rise", "fall") if syntax.type == "call" else syntax.type in _EXPRESSION_TYPES

    def resolve_reference(self, token: Syntax) -> str:
        self.referenced_names.add(name := self.output_names[token])
        return name

    def evaluate_number(self, expr: ast.Expr) -> float:
        return evaluate_constant(expr, self.constants).value

    def translate_expression(self, syntax: Syntax) -> ast.Expr:
        syntax = strip_parentheses(syntax)
        with self.track_depth(syntax):
            match syntax.type:
                case "prefixed" if syntax.children[0].type in ("PREV", "WEAK_PREV"):
                    self.warnings.append("At the first sample, `delay` gives that sample and RTAMT an infinity.")
                    return ast.Delay(self.translate_expression(syntax.children[1]), ast.Number(1, "steps"))
                case _ if not self.is_expression(syntax):
                    raise self.make_error(syntax, "it uses the robustness of a condition as a number")
                case "NUMBER":
                    return ast.Number(float(syntax), span=self.source.get_span(syntax))
                case "NAME":
                    return self._translate_name(syntax)
                case "sample":
                    return self._translate_sample(syntax)
                case "call":
                    return self._translate_call(syntax)
                case "signed":
                    operand = self.translate_expression(syntax.children[1])
                    if syntax.children[0].type == "PLUS":
                        return operand
                    negated = ast.Negate(operand, span=self.source.get_span(syntax))
                    return evaluate_constant(negated) if isinstance(operand, ast.Number) else negated
            return self._translate_chain(syntax)

    def _translate_name(self, token: Syntax) -> ast.Expr:
        span = self.source.get_span(token)
        if token in self.output_names:
            return ast.Name(self.resolve_reference(token), span=span)
        if self.tool == "RTAMT":
            if "/" in token and self.declared_signals.isdisjoint((token, token.partition(".")[0])):
                division = token.replace("/", " / ")
                self.warnings.append(f"`{token}` is one signal's name, as in RTAMT. To divide, write `{division}`.")
            self.referenced_signals.add(str(token))
            return ast.Name(str(token), span=span)
        if token in _MATLAB_CONSTANTS:
            return ast.Number(_MATLAB_CONSTANTS[token], span=span)
        if token == "t":
            hint = "Put the limit in a window: `always[10, inf]`."
            raise self.make_error(token, "time is not a signal in stlkit", hint)
        suggestion = suggest_name(token, self.output_names) or ""
        hint = f"Declare it above with `param {token} = ...`, or write `{token}[t]` for a signal. {suggestion}"
        raise self.make_error(token, "it is not a parameter or a formula of this file", hint.rstrip())

    def _translate_sample(self, tree: Tree) -> ast.Expr:
        """`x[t - d]` becomes a delay. `x[t + d]` becomes a negative delay, which the enclosing predicate removes."""
        name, _, index, _ = tree.children
        signal = ast.Name(str(name), span=self.source.get_span(tree))
        first, *rest = index.children if index.type == "sum" else [index]
        if first != "t":
            raise self.make_error(tree, "a signal can be read only at `t`, or at `t` plus or minus a constant")
        if not rest:
            return signal
        terms: list[arithmetic.Term] = [
            ("+" if sign.type == "MINUS" else "-", self.translate_expression(term))
            for sign, term in zip(rest[::2], rest[1::2], strict=True)
        ]
        start = terms[0][1] if terms[0][0] == "+" else ast.Negate(terms[0][1])
        by = arithmetic.combine_terms(start, terms[1:], self.source.get_span(index))
        return ast.Delay(signal, by) if self.evaluate_number(by) else signal

    def _translate_call(self, tree: Tree) -> ast.Expr:
        name, span = str(tree.children[0]), self.source.get_span(tree)
        match self.tool, name, arguments := tuple(map(self.translate_expression, tree.children[2:-1:2])):
            case ("RTAMT", "pow", (base, exponent)) | ("Breach", "power", (base, exponent)):
                return ast.Arithmetic("^", base, exponent, span=span)
            case "RTAMT", "ln", (_,):
                return ast.Call("log", arguments, span=span)
            case _ if name in FUNCTIONS and len(arguments) == FUNCTIONS[name].arity:
                return ast.Call(name, arguments, span=span)
        reason = "it is a MATLAB call" if self.tool == "Breach" else "stlkit has no such function"
        raise self.make_error(tree, reason, "Compute it as a column of the log, or write a function plugin.")

    def _translate_chain(self, tree: Tree) -> ast.Expr:
        operations = [arithmetic.OPERATION_TOKENS[sign.type] for sign in tree.children[1::2]]
        operands, inner_type = tree.children[::2], {"difference": "sum", "quotient": "product"}.get(tree.type)
        if any(operand.type == inner_type for operand in operands[1:]):
            self.warnings.append(
                "RTAMT 0.4 adds before it subtracts, and multiplies before it divides. The added parentheses"
                " keep that precedence: check that it is the intended one."
            )
        if tree.type == "power" and len(operations) > 3:
            raise self.make_error(tree, "it chains more than 3 powers")
        first, *rest = map(self.translate_expression, operands)
        return arithmetic.combine_terms(first, list(zip(operations, rest, strict=True)), self.source.get_span(tree))

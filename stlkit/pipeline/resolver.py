"""Resolves the component calls and step references of a spec to objects."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stlkit.errors import Span, SpecError, StlkitError, suggest_name
from stlkit.language import Spec
from stlkit.language.ast import Formula, Name
from stlkit.language.spec import ComponentCall, OptionValue
from stlkit.pipeline.aliases import rename_formula_signals
from stlkit.plugin import Registry
from stlkit.plugin.components import get_option_fields
from stlkit.plugin.kinds import describe_types, describe_value, has_type
from stlkit.plugin.options import OptionError, OptionScope, bind_options, build_component


@contextmanager
def attach_span(span: Span | None) -> Iterator[None]:
    """Set `span` as the source location of an error that has none."""
    try:
        yield
    except StlkitError as error:
        error.span = error.span or span
        raise


class Resolver:
    """`values` holds the values of earlier steps, or their placeholders. `new_names` renames signals in formulas."""

    def __init__(self, spec: Spec, registry: Registry, values: Mapping[str, Any], new_names: Mapping[str, str]) -> None:
        self.spec, self.registry, self.values, self.new_names = spec, registry, values, new_names
        self._formula_names = {
            rename_formula_signals(formula, new_names): name for name, formula in reversed(spec.formulas.items())
        }

    def get_step_value(self, reference: Name, *expected: type) -> Any:
        """Return the value of an earlier step, which must have one of the `expected` types."""
        name = reference.name
        if name not in self.values:
            raise SpecError(f"No earlier step defines `{name}`.", suggest_name(name, self.values), reference.span)
        if not has_type(value := self.values[name], *expected):
            candidates = [f"`{other}`" for other in self.values if has_type(self.values[other], *expected)]
            hint = f"Candidates: {', '.join(candidates[:8])}." if candidates else None
            message = f"`{name}` is {describe_value(value)}; expected {describe_types(*expected)}."
            raise SpecError(message, hint, reference.span)
        return value

    def resolve_component(self, call: ComponentCall, kind: str | None = None) -> Any:
        with attach_span(call.span):
            cls = self.registry.get_entry(call.name, kind).cls
            pairs = [(argument.name, self._resolve_value(argument.value)) for argument in call.arguments]
            positional = [value for name, value in pairs if name is None]
            try:
                options = bind_options(cls, positional, {name: value for name, value in pairs if name})
                with self.registry.attribute_errors(cls):
                    return build_component(cls, options, OptionScope(call.base_directory, self._formula_names))
            except OptionError as error:
                field_names = (option.name for option in get_option_fields(cls))
                spans = {argument.name or next(field_names, ""): argument.span for argument in call.arguments}
                error.span = spans.get(error.option or "")
                raise

    def _resolve_value(self, value: OptionValue) -> Any:
        match value:
            case ComponentCall():
                return self.resolve_component(value)
            case list():
                return [self._resolve_value(item) for item in value]
            case dict():
                return {key: self._resolve_value(item) for key, item in value.items()}
            case Formula():
                return rename_formula_signals(value, self.new_names)
            case Name():
                return self._resolve_name(value.name, value.span)
        return value

    def _resolve_name(self, name: str, span: Span | None) -> Any:
        if name in self.values:
            return self.values[name]
        if name in self.spec.signals:
            return name
        if name in self.registry.entries:
            return self.resolve_component(ComponentCall(name, span=span))
        hint = suggest_name(name, [*self.values, *self.spec.formulas]) or ""
        if not hint.startswith("Did"):
            hint = f'A string needs quotes: "{name}". A Boolean signal needs parentheses.'
        raise SpecError(f"No earlier step or `let` defines `{name}`.", hint, span)

"""Parsing of formulas and spec files, and resolution of includes."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from stlkit.errors import Span, SpecError, suggest_name
from stlkit.language.ast import Formula
from stlkit.language.builder import AstBuilder, LexicalScope
from stlkit.language.limits import MAX_CHARACTERS, MAX_FILES, MAX_INCLUDE_DEPTH
from stlkit.language.overrides import Overrides, override_constants
from stlkit.language.quoting import unquote_token
from stlkit.language.spec import FORMAT_VERSION, Spec
from stlkit.language.statements import Statement, build_spec
from stlkit.language.syntax import SourceFile, Tree, disable_gc, get_parser
from stlkit.language.syntax_errors import diagnose_failure, diagnose_spec_failure

LIBRARIES = {"stlkit:patterns": Path(__file__).with_name("patterns.stl")}
_FORMAT_STATEMENT = re.compile(r"^\ufeff?format[ \t]+([0-9]{1,9})\b", re.MULTILINE)


def parse(text: str | Formula) -> Formula:
    """Parse `text`, such as "always (x > 0)", and return its syntax tree. A parsed formula is returned unchanged.

    Raises:
        SpecError: `text` is not a valid formula, is ambiguous, or exceeds a size limit.
    """
    if not isinstance(text, str | Formula):
        raise SpecError(f"a formula is given as text, not as {type(text).__name__}", 'Try "always (x > 0)".')
    return _parse_cached(text) if isinstance(text, str) else text


@lru_cache(maxsize=256)
def _parse_cached(text: str) -> Formula:
    source = SourceFile("<formula>", text)
    tree = get_parser().parse(source, "formula", diagnose_failure)
    return AstBuilder({}).build_formula(tree.children[0], LexicalScope(source))


@disable_gc()
def parse_spec(text: str, file: str = "<spec>", constants: Overrides | None = None) -> Spec:
    """Return the spec in `text`, with paths relative to `file`. Raise SpecError if it or an include is invalid.

    `constants` replace the values of its `const`s and `param`s.
    """
    resolver = IncludeResolver()
    statements = list(resolver.iter_statements(SourceFile(file, text), ()))
    statements = override_constants(statements, constants) if constants else statements
    return replace(build_spec(file, statements, tuple(resolver.files.values())), texts=resolver.texts)


def load_spec(path: str | os.PathLike[str]) -> Spec:
    """Return the spec in the UTF-8 file at `path`. Raise SpecError if it is unreadable or invalid."""
    return parse_spec(read_spec_text(path), os.fspath(path))


def read_spec_text(path: str | os.PathLike[str], include_span: Span | None = None) -> str:
    """Read at most `MAX_CHARACTERS + 1` characters from `path`. Errors point at `include_span`."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read(MAX_CHARACTERS + 1)
    except FileNotFoundError:
        siblings = [sibling.name for sibling in Path(path).parent.glob("*.stl")]
        raise SpecError(f"there is no file {path}", suggest_name(Path(path).name, siblings), include_span) from None
    except UnicodeDecodeError:
        raise SpecError(f"{path} is not UTF-8 text", "If it is a spec, save it as UTF-8.", include_span) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SpecError(f"cannot read {path}: {reason}", None, include_span) from None


def parse_statements(source: SourceFile) -> list[Tree]:
    """Return the concrete syntax of the statements in one file."""
    # Checked before parsing, as a later format may have syntax that this release cannot parse.
    if (version := _FORMAT_STATEMENT.search(source.text)) and int(version[1]) > FORMAT_VERSION:
        message = f"this file is in format {version[1]}, and this stlkit reads formats up to {FORMAT_VERSION}"
        raise SpecError(message, "Upgrade stlkit.", Span(source.file, source.text, *version.span()))
    return get_parser().parse(source, "spec", diagnose_spec_failure).children


def resolve_include_path(source: SourceFile, statement: Tree) -> str:
    name = unquote_token(statement.children[1])
    if name.startswith("stlkit:") and name not in LIBRARIES:
        raise source.make_error(f"there is no library {name}", suggest_name(name, LIBRARIES), statement)
    return str(LIBRARIES.get(name) or Path(source.file).parent / name.replace("\\", "/"))


class IncludeResolver:
    """Reads each file once, however many files include it. The language server overrides the first three methods."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self.texts: dict[str, str] = {}
        self._character_count = 0

    def read_file(self, path: str, include_span: Span) -> str:
        return read_spec_text(path, include_span)

    def parse_file(self, source: SourceFile) -> Iterator[Statement]:
        return ((source, tree) for tree in parse_statements(source))

    def report_error(self, error: SpecError) -> None:
        raise error

    def iter_statements(self, source: SourceFile, ancestors: tuple[str, ...]) -> Iterator[Statement]:
        self.texts[source.file] = source.text
        self._character_count += len(source.text)
        for part, tree in self.parse_file(source):
            if tree.type == "include":
                try:
                    yield from self._include_file(part, tree, (*ancestors, os.path.realpath(source.file)))
                except SpecError as error:
                    self.report_error(error)
            elif tree.type != "format":
                yield part, tree
            elif (version := tree.children[1]) not in map(str, range(1, FORMAT_VERSION + 1)):
                hint = f"Write `format {FORMAT_VERSION}`."
                self.report_error(part.make_error(f"format {version} is unknown", hint, tree))

    def _include_file(self, source: SourceFile, tree: Tree, ancestors: tuple[str, ...]) -> Iterator[Statement]:
        path = resolve_include_path(source, tree)
        if "\0" in path or (os.path.exists(path) and not os.path.isfile(path)):
            raise source.make_error(f"{tree.children[1]} is not a regular file", None, tree)
        if (real_path := os.path.realpath(path)) in ancestors:
            raise source.make_error(f"{path} includes itself", "Move what both files need to a third.", tree)
        if real_path in self.files:
            return
        self.files[real_path] = path
        text = self.read_file(path, source.get_span(tree))
        for count, limit, unit in (
            (len(ancestors), MAX_INCLUDE_DEPTH, "levels"),
            (len(self.files), MAX_FILES, "files"),
            (self._character_count + len(text), MAX_CHARACTERS, "characters"),
        ):
            if count > limit:
                raise source.make_error(f"the included files exceed the limit of {limit:,} {unit}", None, tree)
        yield from self.iter_statements(SourceFile(path, text), ancestors)

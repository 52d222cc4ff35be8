"""The handlers of the Language Server Protocol."""

import asyncio
import copy
import os
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from importlib import metadata
from pathlib import Path

from lsprotocol import types as lsp
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from stlkit.editor.completion import find_completions
from stlkit.editor.document import Document, Problem
from stlkit.editor.hover import describe_position
from stlkit.editor.positions import LineIndex, normalize_newlines
from stlkit.errors import Span, SpecError
from stlkit.language.formatter import format_spec
from stlkit.language.lexer import StlLexer
from stlkit.language.loader import resolve_include_path
from stlkit.language.syntax import SourceFile
from stlkit.plugin import Registry

_DEBOUNCE_SECONDS = 0.03
_SEMANTIC_TYPES = {
    Comment.Single: "comment",
    String: "string",
    Number: "number",
    Name.Builtin: "function",
    Name.Function: "function",
    Operator: "operator",
    **dict.fromkeys([Keyword, Keyword.Declaration, Keyword.Pseudo, Operator.Word], "keyword"),
}
_LEGEND = sorted(set(_SEMANTIC_TYPES.values()))


class SpecServer(LanguageServer):
    """Analyzes each open spec on demand, and again after any change."""

    def __init__(self) -> None:
        version = metadata.version("stlkit")
        super().__init__("stlkit", version, text_document_sync_kind=lsp.TextDocumentSyncKind.Full)
        self.registry = Registry()
        self._documents: dict[str, Document] = {}
        self._change_count = 0

    def get_document(self, uri: str) -> Document:
        if uri not in self._documents:
            open_files = self.workspace.text_documents.values()
            buffers = {os.path.realpath(file.path): normalize_newlines(file.source) for file in open_files}
            text = normalize_newlines(self.workspace.get_text_document(uri).source)
            self._documents[uri] = Document(SourceFile(to_fs_path(uri) or uri, text), buffers, self.registry)
        return self._documents[uri]

    def index_lines(self, text: str) -> LineIndex:
        return LineIndex(text, self.workspace.position_codec)

    def locate_cursor(self, uri: str, position: lsp.Position) -> tuple[Document, LineIndex, int]:
        document = self.get_document(uri)
        lines = self.index_lines(document.source.text)
        return document, lines, lines.to_offset(position)

    def make_location(self, span: Span) -> lsp.Location:
        is_file = os.path.isabs(span.file) or os.path.exists(span.file)
        uri = Path(os.path.abspath(span.file)).as_uri() if is_file else span.file
        return lsp.Location(uri, self.index_lines(span.text).to_range(span.start, span.end))

    def invalidate_documents(self, changed_uri: str) -> None:
        """Discard the analyses that may depend on `changed_uri`, and publish new ones once the changes pause."""
        self._documents = {
            uri: document
            for uri, document in self._documents.items()
            if uri != changed_uri and not document.files  # Files on disk may have changed too.
        }
        self._change_count += 1
        asyncio.get_running_loop().call_later(_DEBOUNCE_SECONDS, self._publish_diagnostics, self._change_count)

    def _publish_diagnostics(self, change_count: int) -> None:
        for file in list(self.workspace.text_documents.values()) if change_count == self._change_count else ():
            document = self.get_document(file.uri)
            lines = self.index_lines(document.source.text)
            diagnostics = [_make_diagnostic(problem, lines) for problem in document.problems]
            self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(file.uri, diagnostics, file.version))


def _make_diagnostic(problem: Problem, lines: LineIndex) -> lsp.Diagnostic:
    span, error, is_warning = problem
    message = "\n".join(filter(None, [error.message, error.hint]))
    if error.span and (error.span.file, error.span.start) != (span.file, span.start):
        message = f"{os.path.basename(error.span.file)}:{error.span.line}: {message}"
    severity = lsp.DiagnosticSeverity.Warning if is_warning else lsp.DiagnosticSeverity.Error
    message = message.encode(errors="backslashreplace").decode()  # An escape can denote a lone surrogate.
    return lsp.Diagnostic(lines.to_range(span.start, span.end), message, severity=severity, source="stlkit")


server = SpecServer()


def serve_stdio(registry: Registry) -> None:
    """Serve one client on stdin and stdout until it exits, with the components of `registry`."""
    server.registry, stdout = registry, sys.stdout.buffer
    with redirect_stdout(sys.stderr):  # A plugin that prints must not corrupt the protocol.
        server.start_io(sys.stdin.buffer, stdout)


@server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
@server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
@server.feature(lsp.TEXT_DOCUMENT_DID_SAVE)
def handle_change(params: lsp.DidChangeTextDocumentParams) -> None:
    server.invalidate_documents(params.text_document.uri)


@server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
def handle_close(params: lsp.DidCloseTextDocumentParams) -> None:
    server.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(params.text_document.uri, []))
    server.invalidate_documents(params.text_document.uri)


@server.feature(lsp.TEXT_DOCUMENT_COMPLETION, lsp.CompletionOptions(trigger_characters=["(", '"']))
def handle_completion(params: lsp.CompletionParams) -> list[lsp.CompletionItem]:
    document, lines, offset = server.locate_cursor(params.text_document.uri, params.position)
    shared_items, start = find_completions(document, offset)
    items, replaced = list(map(copy.copy, shared_items)), lines.to_range(start, offset)
    for item in items:
        item.text_edit = lsp.TextEdit(replaced, item.label)
        item.filter_text = item.label if document.source.text[start:offset].startswith("`") else item.label.strip('`"')
    return items


@server.feature(lsp.TEXT_DOCUMENT_HOVER)
def handle_hover(params: lsp.HoverParams) -> lsp.Hover | None:
    document, lines, offset = server.locate_cursor(params.text_document.uri, params.position)
    if not (found := describe_position(document, offset)):
        return None
    markdown, span = found
    return lsp.Hover(lsp.MarkupContent(lsp.MarkupKind.Markdown, markdown), lines.to_range(span.start, span.end))


@server.feature(lsp.TEXT_DOCUMENT_DEFINITION)
def handle_definition(params: lsp.DefinitionParams) -> lsp.Location | None:
    document, _, offset = server.locate_cursor(params.text_document.uri, params.position)
    if not (found := document.find_syntax_path(offset)):
        return None
    source, path = found
    if path[0].type == "include":
        with suppress(SpecError):
            if os.path.isfile(file := resolve_include_path(source, path[0])):
                return server.make_location(Span(file, "", 0, 0))
        return None
    declaration = document.resolve_name(source, path)
    return declaration and server.make_location(declaration.source.get_span(declaration.name))


@server.feature(lsp.TEXT_DOCUMENT_FORMATTING)
def handle_formatting(params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit]:
    """A spec with a syntax error stays unchanged. Its diagnostics say why."""
    original = server.workspace.get_text_document(params.text_document.uri).source
    text = normalize_newlines(original)
    with suppress(SpecError):
        if (formatted := format_spec(text)) != text:
            new_text = formatted.replace("\n", "\r\n") if "\r\n" in original else formatted
            return [lsp.TextEdit(server.index_lines(text).to_range(0, len(text)), new_text)]
    return []


@server.feature(lsp.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, lsp.SemanticTokensLegend(_LEGEND, []))
def handle_semantic_tokens(params: lsp.SemanticTokensParams) -> lsp.SemanticTokens:
    text = normalize_newlines(server.workspace.get_text_document(params.text_document.uri).source)
    return lsp.SemanticTokens(list(_encode_tokens(text)))


def _encode_tokens(text: str) -> Iterator[int]:
    """Yield the protocol's five integers per token: relative line and column, length, type and modifiers."""
    count_units, line_delta, column_delta = server.workspace.position_codec.client_num_units, 0, 0
    for _, token_type, token in StlLexer().get_tokens_unprocessed(text):
        length = len(token) if token.isascii() else count_units(token)
        if token_type in _SEMANTIC_TYPES:
            yield from (line_delta, column_delta, length, _LEGEND.index(_SEMANTIC_TYPES[token_type]), 0)
            line_delta = column_delta = 0
        if "\n" in token:
            line_delta, column_delta = line_delta + token.count("\n"), count_units(token.rpartition("\n")[2])
        else:
            column_delta += length

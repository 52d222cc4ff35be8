"""Drives `stlkit lsp` in a subprocess through the client of pygls."""

import asyncio
import sys
from collections import defaultdict
from itertools import count

import pytest
from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient

from stlkit.language.functions import FUNCTIONS
from stlkit.language.operators import OPERATORS
from stlkit.language.overridable import SIGNATURES
from stlkit.language.syntax_errors import STATEMENT_FORMS

TIMEOUT_SECONDS = 120
CURSOR = "‸"
PLUGIN = """
import atexit, pathlib, sys
from stlkit.plugin import component, hookimpl

print("Output of a plugin.")
modules = pathlib.Path(__file__).with_name("modules.txt")
atexit.register(lambda: modules.write_text(" ".join(sys.modules)))

@component("sensor")
class Sensor:
    '''Reads a sensor.'''
    port: int = 1
    '''The port number.'''

    def __post_init__(self):
        modules.with_name("constructed").touch()

    def load(self, context):
        raise NotImplementedError

@hookimpl
def stlkit_sources():
    return [Sensor]
"""


class Editor:
    """A synchronous wrapper of the client."""

    def __init__(self, directory):
        self.directory, self.runner, self.client = directory, asyncio.Runner(), LanguageClient("tests", "1")
        self.queues, self.versions, self.open_uris = defaultdict(asyncio.Queue), count(1), set()
        (directory / "plugin.py").write_text(PLUGIN)

        @self.client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def store_diagnostics(params):
            self.queues[params.uri].put_nowait(params)

        arguments = ["-m", "stlkit", "lsp", "--plugin", str(directory / "plugin.py")]
        self.runner.run(self.client.start_io(sys.executable, *arguments))
        self.send_request("initialize", lsp.InitializeParams(lsp.ClientCapabilities()))

    def run_with_timeout(self, function):
        async def call_function():
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return await function()

        return self.runner.run(call_function())

    def send_request(self, method, params):
        return self.run_with_timeout(lambda: getattr(self.client, f"{method}_async")(params))

    def get_uri(self, name="main.stl"):
        return (self.directory / name).as_uri()

    def set_text(self, text, name="main.stl"):
        uri, version = self.get_uri(name), next(self.versions)
        if uri in self.open_uris:
            identifier = lsp.VersionedTextDocumentIdentifier(version=version, uri=uri)
            changes = [lsp.TextDocumentContentChangeWholeDocument(text)]
            self.client.text_document_did_change(lsp.DidChangeTextDocumentParams(identifier, changes))
        else:
            self.open_uris.add(uri)
            item = lsp.TextDocumentItem(uri=uri, language_id="stl", version=version, text=text)
            self.client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
        return version

    def wait_for_diagnostics(self, predicate, name="main.stl"):
        while not predicate(params := self.run_with_timeout(self.queues[self.get_uri(name)].get)):
            pass
        return list(params.diagnostics)

    def get_diagnostics(self, text):
        version = self.set_text(text)
        return self.wait_for_diagnostics(lambda params: params.version == version)

    def request_at_cursor(self, method, params_type, text):
        self.set_text(text.replace(CURSOR, ""))
        *previous, line = text.partition(CURSOR)[0].split("\n")
        position = lsp.Position(len(previous), len(line.encode("utf-16-le")) // 2)
        identifier = lsp.TextDocumentIdentifier(self.get_uri())
        return self.send_request(f"text_document_{method}", params_type(text_document=identifier, position=position))

    def get_completions(self, text):
        return {item.label: item for item in self.request_at_cursor("completion", lsp.CompletionParams, text)}

    def get_hover(self, text):
        hover = self.request_at_cursor("hover", lsp.HoverParams, text)
        return hover and hover.contents.value

    def get_definition(self, text):
        location = self.request_at_cursor("definition", lsp.DefinitionParams, text)
        return location and (location.uri.rpartition("/")[2], location.range.start.line, location.range.start.character)

    def format_text(self, text):
        self.set_text(text)
        identifier, options = lsp.TextDocumentIdentifier(self.get_uri()), lsp.FormattingOptions(4, True)
        params = lsp.DocumentFormattingParams(text_document=identifier, options=options)
        return list(self.send_request("text_document_formatting", params))


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("specs"))
    (editor.directory / "common.stl").write_text("\n# Above the limit.\nlet fast(limit) = speed > limit\n")
    yield editor
    editor.send_request("shutdown", None)
    editor.client.exit(None)
    editor.run_with_timeout(editor.client.stop)
    editor.runner.close()
    modules = set((editor.directory / "modules.txt").read_text().split())
    assert "stlkit.editor.server" in modules
    assert modules.isdisjoint({"numba", "torch"})
    assert not (editor.directory / "constructed").exists()


def test_all_errors_are_reported_once(editor):
    lines = [
        "let broken(x) = always (x >",
        "let indirect(x) = broken(x > 1)",
        "require uses_broken = indirect(speed)",
        "const limit = speed",
        "requrie typo = always (x > 0)",
        "require first = always (speed < limit)",
        "require first = always (y > 0)",
        'require emoji = always (mode == "🚗" and x > > 1)',
        "require unknown = always (sqr(x) > 0)",
        'include "absent.stl"',
        "data rig = sensor(prot=2)",
        "evaluate rig on rigg",
    ]
    diagnostics = editor.get_diagnostics("\r\n".join(lines))
    assert [item.range.start.line for item in diagnostics] == [0, 3, 4, 6, 7, 8, 9, 10, 11]
    assert diagnostics[4].range.start.character == lines[7].rindex(">") + 1  # The emoji is two UTF-16 units.
    assert diagnostics[5].severity == lsp.DiagnosticSeverity.Warning
    assert "Did you mean `port`?" in diagnostics[7].message
    assert editor.get_diagnostics("data rig = sensor(port=2)\ncheck on rig\nrequire r = always (x > 0)") == []


def test_error_in_an_open_include_appears_at_the_include(editor):
    (editor.directory / "limits.stl").write_text("const top = 1")
    assert editor.get_diagnostics('\ninclude "limits.stl"') == []
    editor.set_text("\n\nconst top = ", "limits.stl")
    (diagnostic,) = editor.wait_for_diagnostics(lambda params: params.diagnostics)
    assert (diagnostic.range.start.line, diagnostic.message[:13]) == (1, "limits.stl:3:")


def test_completion_depends_on_the_context(editor):
    assert set(editor.get_completions("const a = 1\nreq‸")) == set(STATEMENT_FORMS)
    items = editor.get_completions('include "common.stl"\ninclude "stlkit:patterns"\nlet f(level) = always (ev‸')
    assert {*FUNCTIONS, *SIGNATURES, *(row.keyword for row in OPERATORS.values())} <= set(items)
    assert {"level", "overshoot_within"} <= set(items)
    assert (items["fast"].detail, items["fast"].documentation) == ("let fast(limit)", "Above the limit.")
    assert items["eventually"].text_edit.range.start.character == len("let f(level) = always (")
    assert "`a b`" in editor.get_completions("require r = always (`a b` > 0)\nrequire s = always (`a‸")
    assert {"sensor", "table"} <= set(items := editor.get_completions("data rig = ‸")) and "always" not in items  # noqa: PT018
    assert "The port number." in editor.get_completions("data rig = sensor(‸")["port="].documentation.value
    assert "port=" not in editor.get_completions("data rig = sensor(port=1, ‸")
    assert set(editor.get_completions('data d = table("a.csv",\n  layout=‸)')) == {'"wide"', '"long"', '"rows"'}
    assert set(editor.get_completions("data rig = sensor\ncheck on ‸")) == {"rig"}
    assert {"common.stl", "stlkit:patterns"} <= set(editor.get_completions('include "co‸'))
    assert editor.get_completions("# alw‸") == {}


def test_hover_gives_meaning_and_timing(editor):
    spec = "# Stops <b>soon</b>.\nrequire st‸ops = always (brake -> eventually[0, 3s] (speed < 5))"
    hover = editor.get_hover(spec)
    assert r"Stops \<b\>soon\</b\>." in hover
    meaning = "At every instant from now on, if `brake` is true, then at some instant within the next 3s, `speed` is"
    assert meaning in hover
    hover = editor.get_hover(spec.replace(CURSOR, "").replace("eventually", "even‸tually"))
    assert hover.startswith("At some instant within the next 3s, `speed` is below `5`.")
    assert "| formula | ws | wv | bs | bv |" in hover
    assert "| 3s | 3s | 0 | 3s |" in hover
    assert "`speed` is above `limit`" in editor.get_hover('include "common.stl"\nconst limit = 1\nlet a = fa‸st(2)')
    assert "Reads a sensor." in editor.get_hover("data rig = sen‸sor(port=1)")
    assert "The port number." in editor.get_hover("data rig = sensor(po‸rt=1)")
    assert editor.get_hover("# no‸thing") is None


def test_definition_follows_includes_and_scopes(editor):
    assert editor.get_definition('include "common.stl"\nrequire r = always (fast‸(3))') == ("common.stl", 2, 4)
    assert editor.get_definition('include "com‸mon.stl"') == ("common.stl", 0, 0)
    assert editor.get_definition("const a = 1\nlet f(a) = x > ‸a") == ("main.stl", 1, 6)
    assert editor.get_definition("signal a hold 1s\nrequire a = always (‸a > 0)") == ("main.stl", 0, 7)
    assert editor.get_definition("split d into train 50%, test 50%\ncheck on te‸st") == ("main.stl", 0, 24)
    assert editor.get_definition("require r = always (spe‸ed > 0)") is None


def test_formatting_replaces_valid_text_only(editor):
    (edit,) = editor.format_text("# 🚗\r\nrequire  r=always(x>1)")
    assert (edit.new_text, edit.range.end) == ("# 🚗\r\nrequire r = always (x > 1)\r\n", lsp.Position(1, 22))
    assert editor.format_text(edit.new_text) == editor.format_text("require r = (") == []


def test_semantic_tokens_have_relative_positions(editor):
    editor.set_text("# 🚗\n\n  const a = 1")
    params = lsp.SemanticTokensParams(lsp.TextDocumentIdentifier(editor.get_uri()))
    data = editor.send_request("text_document_semantic_tokens_full", params).data
    assert [tuple(data[index : index + 3]) for index in range(0, len(data), 5)] == [
        (0, 0, 4),
        (2, 2, 5),
        (0, 8, 1),
        (0, 2, 1),
    ]

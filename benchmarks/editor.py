"""Times the language server through a client: from an edit of a spec of 1,000 requirements to its diagnostics.

Usage: python -m benchmarks.editor
"""

import asyncio
import statistics
import sys
import time

from lsprotocol import types as lsp
from pygls.lsp.client import LanguageClient

URI, REQUIREMENT_COUNT, REPETITIONS = "file:///large.stl", 1_000, 5


def make_spec(seed: int, deadline: str = "2s") -> str:
    lines = ['include "stlkit:patterns"', "let responds(p, q, t) = always (p -> eventually[0, t] (q))"]
    for index in range(REQUIREMENT_COUNT):
        cause, effect = f"rise(x{index} > {seed}) and mode == 2", f"abs(y{index} - x{index}) < 0.{index}1"
        body = (
            f"responds({cause}, {effect}, {deadline})" if index % 2 else f"G ({cause} -> F[0, {deadline}] ({effect}))"
        )
        lines += [f"# Requirement {index}.", f"require r{index} = {body}"]
    return "\n".join(lines) + "\n"


async def run_benchmark() -> None:
    client, published = LanguageClient("benchmark", "1"), asyncio.Queue[lsp.PublishDiagnosticsParams]()
    client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: published.put_nowait(params))
    start = time.perf_counter()
    await client.start_io(sys.executable, "-m", "stlkit", "lsp")
    await client.initialize_async(lsp.InitializeParams(lsp.ClientCapabilities()))
    item = lsp.TextDocumentItem(uri=URI, language_id="stl", version=0, text=make_spec(0))
    client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
    assert not (await published.get()).diagnostics
    print(f"start and first diagnostics: {time.perf_counter() - start:.2f} s")
    edits = {
        "one valid edit": lambda seed: make_spec(0).replace("x500 > 0", f"x500 > {seed}"),
        "one syntax error": lambda seed: make_spec(0).replace("x500 > 0", f"x500 > > {seed}"),
        "every line replaced": make_spec,
        "every line invalid": lambda seed: make_spec(seed, "2 2"),
    }
    for name, make_text in edits.items():
        seconds = []
        for seed in range(1, REPETITIONS + 1):
            changes = [lsp.TextDocumentContentChangeWholeDocument(make_text(seed))]
            identifier, start = lsp.VersionedTextDocumentIdentifier(version=seed, uri=URI), time.perf_counter()
            client.text_document_did_change(lsp.DidChangeTextDocumentParams(identifier, changes))
            error_count = len((await published.get()).diagnostics)
            seconds.append(time.perf_counter() - start)
        print(f"{name}: median {statistics.median(seconds):.2f} s, maximum {max(seconds):.2f} s, {error_count} errors")
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()


if __name__ == "__main__":
    asyncio.run(run_benchmark())

"""A disk cache of LALR tables, which take longer to build than a small check takes to run."""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

import stlkit_grammars
from stlkit.errors import StlkitError
from stlkit.files import write_atomically

_OPTIONS = {"parser": "lalr", "lexer": "basic", "keep_all_tokens": True, "maybe_placeholders": False}


def load_lalr_parser(names: tuple[str, ...], starts: tuple[str, ...], tree_class: type) -> lark.Lark:
    """Load or build the parser of the concatenated grammar files `names`, with the start rules `starts`."""
    directory = Path(stlkit_grammars.__file__).parent
    grammar = "\n".join((directory / f"{name}.lark").read_text(encoding="utf-8") for name in names)
    key = repr((grammar, starts, _OPTIONS, lark.__version__))
    cache_root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(cache_root, "stlkit", f"{names[-1]}-{zlib.crc32(key.encode()):08x}.json")
    # Lark's cache is a pickle in a shared directory. JSON cannot run code, and any error here causes a rebuild.
    with suppress(Exception):
        cached = json.loads(path.read_bytes(), object_pairs_hook=_restore_integer_keys)
        if cached["key"] == key:
            cached["data"]["options"]["tree_class"] = tree_class
            return lark.Lark.load(cached)
    parser = lark.Lark(grammar, start=list(starts), tree_class=tree_class, **_OPTIONS)
    data, memo = parser.memo_serialize([TerminalDef, Rule])
    data["options"] = {**data["options"], "tree_class": None}
    with suppress(OSError, StlkitError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, json.dumps({"key": key, "data": data, "memo": memo}))
    return parser


def _restore_integer_keys(pairs: list[tuple[str, Any]]) -> dict[str | int, Any]:
    return {int(key) if key.isdigit() else key: value for key, value in pairs}

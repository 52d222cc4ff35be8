"""Resolves signal names to the channels of a recording."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from stlkit.errors import DataError
from stlkit.io.recordings.base import Channel

_MAX_LISTED_CHOICES = 6


def make_names_unique(channels: Sequence[Channel]) -> list[Channel]:
    """Rename channels that share a name to their first unique alias, or else to `name#1`, `name#2`, ..."""
    counts = Counter(channel.name for channel in channels)
    if len(counts) == len(channels):
        return list(channels)
    alias_counts = counts + Counter(alias for channel in channels for alias in set(channel.aliases))
    occurrences: Counter[str] = Counter()
    renamed = []
    for channel in channels:
        if counts[name := channel.name] > 1:
            occurrences[name] += 1
            unique_aliases = (alias for alias in channel.aliases if alias_counts[alias] == 1)
            new_name = next(unique_aliases, f"{name}#{occurrences[name]}")
            channel = replace(channel, name=new_name, aliases=(name, *channel.aliases))
        renamed.append(channel)
    return renamed


def resolve_names(log_name: str, channels: Sequence[Channel], names: Collection[str]) -> dict[str, Channel]:
    """Return the channel of each of `names` that has one. Raises `DataError` for an ambiguous name.

    The precedence is: the full name, an alias, a dotted suffix of either, and then those in another letter case.
    """
    by_name = {channel.name: channel for channel in channels}
    resolved = {name: by_name[name] for name in names if name in by_name}
    if len(resolved) == len(names):
        return resolved
    by_last_part = defaultdict(list)
    for channel in channels:
        for path in map(_normalize_path, (channel.name, *channel.aliases)):
            by_last_part[path.rpartition(".")[2].casefold()].append((path, channel))
    for name in sorted(set(names) - resolved.keys()):
        path = _normalize_path(name)
        matches = _find_matches(path, by_last_part[path.rpartition(".")[2].casefold()])
        if len(matches) > 1:
            choices = " or ".join(f"`{channel.name}`" for channel in matches[:_MAX_LISTED_CHOICES])
            hint = f"Use {choices}" + (", ..." if len(matches) > _MAX_LISTED_CHOICES else ".")
            raise DataError(f"`{name}` matches {len(matches)} signals of {log_name}.", hint)
        resolved |= dict.fromkeys([name], matches[0]) if matches else {}
    return resolved


def _normalize_path(name: str) -> str:
    """Return `/odom/q[0]` as `.odom.q.0`, with runs of white space collapsed."""
    return "." + " ".join(name.replace("]", "").replace("[", ".").replace("/", ".").lstrip(".").split())


def _find_matches(path: str, candidates: list[tuple[str, Channel]]) -> list[Channel]:
    for convert in (str, str.casefold) if len(path) > len(".x") else (str,):  # `v` and `V` are different quantities.
        for compare in (str.__eq__, str.endswith):
            if matches := [channel for other, channel in candidates if compare(convert(other), convert(path))]:
                return list(dict.fromkeys(matches))
    return []


def filter_names(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return the `names` that contain one of `patterns`, or all if there is none. Case is ignored; `*` is any text."""
    alternatives = ("".join(f"(?>.*?{re.escape(part)})" for part in pattern.split("*")) for pattern in patterns)
    return list(filter(re.compile("|".join(alternatives), re.IGNORECASE).match, names))

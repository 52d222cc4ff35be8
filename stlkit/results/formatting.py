"""Formats counts and lists consistently in reports and messages."""

from collections.abc import Sequence


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 trace", "2,000 traces" or "3 classes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def format_list(names: Sequence[str], limit: int = 6) -> str:
    """Return the first `limit` names, and the number omitted."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")

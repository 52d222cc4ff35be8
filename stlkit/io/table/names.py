"""Inference of roles and units from column names."""

import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache

_TIME_UNITS = {
    alias: unit
    for unit, aliases in {
        "ns": "ns nsec nsecs nanos nanosec nanosecond nanoseconds",
        "us": "us μs usec usecs μsec micros microsec microsecond microseconds",
        "ms": "ms msec millis millisec millisecond milliseconds",
        "s": "s sec secs second seconds sek sekunden",
        "min": "min mins minute minutes",
        "h": "h hr hrs hour hours",
        "d": "d day days",
    }.items()
    for alias in aliases.split()
}
_UNCONVERTIBLE_UNITS = re.compile(r"ps|fs|(?:wk|week|month|yr|year|frame|cycle|sample|tick)s?")
_UPPERCASE_SECONDS = re.compile(r"(?<![a-zA-Z])[mun]S(?:ecs?)?(?![a-z])")
_DURATION_NAME = re.compile(
    r"\b(?:response|settling|settle|rise|fall|reaction|recovery|dead|delay|lag|lead|wait|waiting|dwell|hold"
    r"|processing|exec|execution|compute|solve|inference|service|queue|round trip|exposure|integration|delta"
    r"|remaining) time\b|\btime (?:to|constant|delta|diff|offset|error|left|remaining)\b"
)
_TIME_NAME = re.compile(
    r"(?:elapsed|unix|utc|epoch|rel|relative|sim|log)?"
    r"(?:time(?:stamp|string)?|datetime|xvalue|zeit(?:stempel)?|uhrzeit|temps|tiempo|tijd|время|时间|時間|時刻)"
    rf"(?:elapsed|utc|unix|epoch|local)?(?:in)?({'|'.join(_TIME_UNITS)})?"
)
_OTHER_UNITS = re.compile(
    r"[\[(].*[\])]|\S*[/°%²³^:]\S*|-+|=+|[GMkmuµμn]?(?:m|g|V|A|W|N|Nm|Pa|Hz|J|bar|l|L|Wh|Ah|VA|Ω|Ω|[Oo]hm)"
    r"|rpm|RPM|mph|kph|psi|deg\w*|rad|[CFK]|cm|hPa|dB[mAV]?|pp[mb]|lu?x|[kKMGT]i?B|[kMG]?bps|ft|kn|lbf?s?"
)
_COUNTER_NAMES = ("step", "steps", "timestep", "index", "idx", "sample", "frame", "row", "unnamed0")


@lru_cache(maxsize=4096)
def split_words(name: str) -> tuple[str, ...]:
    """Split `TimeUS` or `time [us]` into ("time", "us"), ignoring the `#2` suffix of a duplicate name."""
    name = _UPPERCASE_SECONDS.sub(lambda unit: unit[0].lower(), re.sub(r"#\d+$", "", name))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return tuple(re.findall(r"[^\W_]+", spaced.casefold()))


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    return "".join(split_words(name))


@lru_cache(maxsize=4096)
def is_time_name(name: str) -> bool:
    return _TIME_NAME.fullmatch(normalize_name(name)) is not None


@lru_cache(maxsize=4096)
def is_short_time_name(name: str) -> bool:
    """Match `t`, `t_ms` or `seconds`; a bare `T` is more often a temperature."""
    words = split_words(name)
    if len(words) == 1:
        is_small_unit = _TIME_UNITS.get(words[0]) in ("ns", "us", "ms", "s") and words[0] not in ("s", "second")
        return name in ("t", "ts") or is_small_unit
    has_time_prefix = words[:1] in (("t",), ("ts",), ("elapsed",), ("epoch",), ("seconds",))
    return has_time_prefix and len(words) == 2 and parse_time_unit(name) not in (None, "ticks")


@lru_cache(maxsize=4096)
def mentions_time(name: str) -> bool:
    """Whether the name contains a time keyword and is not a duration such as `response_time`."""
    words = split_words(name)
    keywords = {"time", "timestamp", "stamp", "elapsed", "uptime", "clock", "tick", "ticks", "date", "zeit"}
    if words in (("epoch",), ("utc",), ("minutes",), ("hours",), ("days",)):
        return True
    return not keywords.isdisjoint(words) and not _DURATION_NAME.search(" ".join(words))


def may_be_time_name(name: str) -> bool:
    return is_time_name(name) or is_short_time_name(name) or mentions_time(name)


def parse_time_unit(name: str) -> str | None:
    """Return the unit in a time column's name, or `ticks` if it cannot be converted to seconds."""
    words = split_words(name)
    if (match := _TIME_NAME.fullmatch("".join(words))) and match[1]:
        return _TIME_UNITS[match[1]]
    if words[-2:-1] == ("of",):  # As in `seconds of day`.
        words = words[:-2]
    # In the middle of a name, a single letter, `min` or `day` is rarely the unit.
    inner_units = (word for word in words[1:] if len(word) > 1 and _TIME_UNITS.get(word) in ("ns", "us", "ms", "s"))
    for word in [*words[-1:], *(word for word in words[:1] if len(word) > 3 or word == "ms"), *inner_units]:
        if word in _TIME_UNITS:
            return "ticks" if re.search(r"[\[(] *[x×*]? *[\d.]", name) else _TIME_UNITS[word]  # As in `[10 ms]`.
    if len(words) > 1 and _UNCONVERTIBLE_UNITS.fullmatch(words[-1]):
        return "ticks"
    return "ticks" if re.search(r"[\[(](?!utc|gmt|local).*\w.*[\])]", name, re.IGNORECASE) else None


def parse_time_unit_cell(cell: str) -> str | None:
    """Like `parse_time_unit`, for a cell in a row of units."""
    return parse_time_unit(f"time [{cell.strip('[]()')}]")


def is_counter_name(name: str) -> bool:
    return normalize_name(name) in _COUNTER_NAMES


def is_target_name(name: str) -> bool:
    """Whether this names the labels in a file that has one trace per row."""
    return normalize_name(name) in ("y", "label", "labels", "class", "classes", "target")


def match_case_variants(requested: Collection[str] | None, names: Collection[str]) -> dict[str, str]:
    """Map each of `names` to the requested name that differs from it only in case, if the match is unique.

    The case of a single letter is significant, as in `v` and `V`, unless all `names` are uppercase.
    """
    if not requested or not (absent := [name for name in requested if name not in names]):
        return {}
    counts = Counter(name.casefold() for name in {*requested, *names})
    candidates = {name.casefold(): name for name in names if name not in requested}
    is_uppercase = "".join(names).isupper() and any(len(name) > 1 for name in names)
    return {
        candidates[name.casefold()]: name
        for name in absent
        if name.casefold() in candidates and counts[name.casefold()] == 2 and (len(name) > 1 or is_uppercase)
    }


def is_unit(cell: str) -> bool:
    return cell.casefold() in _TIME_UNITS or _OTHER_UNITS.fullmatch(cell) is not None

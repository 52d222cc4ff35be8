"""Parsing, printing, rejecting and importing specs: python -m benchmarks.language"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress

import rtamt

from benchmarks.timing import measure_min_seconds, print_table
from stlkit.errors import SpecError
from stlkit.language import parse_spec
from stlkit.language.dialects import import_spec
from stlkit.language.formatter import format_spec

FIRST_PARSE_SCRIPT = """
import time, stlkit.language
start = time.perf_counter()
stlkit.language.parse("G(x > 0)")
print(time.perf_counter() - start)
"""


def make_formulas(count):
    """Return `count` formulas in the syntax that stlkit and RTAMT share."""
    return [f"always((x > {n}) -> (eventually[0, {n + 1}] (abs(y) < {n}.5 and x < 2 * y)))" for n in range(count)]


def make_stlkit_spec(count):
    return "\n".join(f"require r{n} = {formula}" for n, formula in enumerate(make_formulas(count)))


def make_rtamt_spec(count):
    declarations = "".join(f"float r{n} " for n in range(count))
    return f"float x float y {declarations}\n" + "\n".join(
        f"r{n} = {formula}" for n, formula in enumerate(make_formulas(count))
    )


def parse_with_rtamt(text):
    spec = rtamt.StlDiscreteTimeOfflineSpecification()
    spec.spec = text
    spec.parse()


def parse_invalid_spec(text):
    with suppress(SpecError):
        parse_spec(text)
        raise AssertionError("the spec was accepted")


def time_first_parse(cache_directory):
    command, environment = [sys.executable, "-c", FIRST_PARSE_SCRIPT], {**os.environ, "XDG_CACHE_HOME": cache_directory}
    return float(subprocess.check_output(command, env=environment))


def main():
    small_spec, large_spec, rtamt_text = make_stlkit_spec(1000), make_stlkit_spec(10_000), make_rtamt_spec(1000)
    flat = "require r = always (" + " and ".join(f"x > {n}" for n in range(10_000)) + ")"
    doubling = "let a0 = x > 0\n" + "".join(f"let a{n + 1} = a{n} and a{n}\n" for n in range(99))
    templates = "".join(f"let a{n + 1}(p) = a{n}(p) and a{n}(p)\n" for n in range(40))
    workloads = {
        "parse 1,000 requirements": lambda: parse_spec(small_spec),
        "the same with RTAMT": lambda: parse_with_rtamt(rtamt_text),
        "parse 10,000 requirements": lambda: parse_spec(large_spec),
        "parse a conjunction of 10,000 terms": lambda: parse_spec(flat),
        "fmt of 1,000 requirements": lambda: format_spec(small_spec),
        "import of 1,000 RTAMT formulas": lambda: import_spec(rtamt_text, "rtamt"),
        "reject lets that double 99 times": lambda: parse_invalid_spec(doubling),
        "reject templates that double 40 times": lambda: parse_invalid_spec(
            f"let a0(p) = p\n{templates}require r = G(a40(q))"
        ),
        "reject 100,000 nested operators": lambda: parse_invalid_spec("require r = " + "F " * 100_000 + "p"),
    }
    rows = list(zip(workloads, measure_min_seconds(*workloads.values(), budget=0), strict=True))
    with tempfile.TemporaryDirectory() as cache_directory:
        rows += [
            ("first formula, cold parser cache_directory", time_first_parse(cache_directory)),
            ("first formula of a process", time_first_parse(cache_directory)),
        ]
    print_table("The language", ["workload", "seconds"], rows)


if __name__ == "__main__":
    main()

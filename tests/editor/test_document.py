import os
import random
import re
from pathlib import Path

import pytest

from stlkit.editor.completion import find_completions
from stlkit.editor.document import Document
from stlkit.editor.hover import describe_position
from stlkit.editor.meaning import describe_node
from stlkit.errors import SpecError
from stlkit.language import parse, parse_spec
from stlkit.language.loader import LIBRARIES
from stlkit.language.syntax import SourceFile
from stlkit.plugin import Registry

SPEC_PATHS = [*sorted((Path(__file__).parents[2] / "specs").glob("*.stl")), *LIBRARIES.values()]
MUTATION_COUNT = 2_000 if os.environ.get("HYPOTHESIS_PROFILE") == "deep" else 25
INSERTIONS = [*"()[]{},=`\"'#\n\0\f🚗", "\nlet ", " data ", "\nsignal\n", "1e999", "``", " = ", "G", "\ufeff", "-1s"]
REGISTRY = Registry()


def analyze_text(text, file="spec.stl"):
    return Document(SourceFile(str(file), text), {}, REGISTRY)


def mutate_text(text, generator):
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(generator.randint(0, 3)):
        index = generator.randrange(len(tokens))
        replacement = generator.choice([[], [generator.choice(INSERTIONS)], [generator.choice(tokens)]])
        tokens[index : index + generator.randint(0, 1)] = replacement
    text = "".join(tokens)
    return text[: generator.randint(0, len(text))] if generator.random() < 0.4 else text


@pytest.mark.parametrize("path", SPEC_PATHS, ids=lambda path: path.name)
def test_mutated_specs_agree_with_the_loader(path):
    generator, original = random.Random(path.name), path.read_text()
    assert analyze_text(original, path).problems == []
    for _ in range(MUTATION_COUNT):
        document = analyze_text(text := mutate_text(original, generator), path)
        assert all(0 <= span.start <= span.end <= len(text) for span, *_ in document.problems), text
        try:
            has_steps = bool(parse_spec(text, str(path)).steps)
        except SpecError:
            assert document.problems, text
        else:  # The loader does not validate the names of functions, components and steps.
            assert has_steps or all(problem.is_warning for problem in document.problems), text
        for offset in (len(text), *(generator.randint(0, len(text)) for _ in range(3))):
            assert find_completions(document, offset)[1] <= offset
            assert not (hover := describe_position(document, offset)) or hover[1].end <= len(text)


@pytest.mark.parametrize(
    "text",
    [
        "require r = always (x > 0 and\nsignal and\ndata > 1)",
        "data model = table('a.csv')\nevaluate\nmodel on model",
        "expect e = x > 0 ->\nscore at least 50%",
        "const a = 1 const b = 2\nREQUIRE\nr = always (x > a)",
    ],
)
def test_keywords_inside_statements_do_not_split_them(text):
    assert analyze_text(text).problems == []


def test_misspelt_keyword_after_a_syntax_error_is_reported():
    problems = analyze_text("require a = G (x > > 1)\nrequrie b = G (x)\nconst c = 1\nlett").problems
    assert [problem.span.line for problem in problems] == [1, 2, 4]
    assert "require" in problems[1].error.hint


def test_error_in_an_expansion_is_shown_at_each_call():
    document = analyze_text("let f(t) = always[0, t] (x > 0)\nrequire a = f(-1)\nrequire b = f(1)\nrequire c = f(-1)")
    assert [problem.span.line for problem in document.problems] == [2, 4]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("not (a or b) and c", "(it is false that (a is true or b is true)) and c is true"),
        ("not ((always (a)) and (once (b)))", "it is false that ((at every instant from now on, a is true) and (at some instant up to now, b is true))"),  # noqa: E501
        ("a until(1s, 2s] b", "at some instant 1s (exclusive) to 2s later, b is true, and until then a is true"),
        ("historically[0, 5] (x <= 1)", "at every instant within the last 5, x is at most 1"),
        ("mean[-2s, 0](x) > 1", "the mean of x within the last 2s is above 1"),
        ("rise(x >= 1) -> next (y != 2)", "if (it has just become true that x is at least 1), then at the next sample, y is not equal to 2"),  # noqa: E501
    ],
)  # fmt: skip
def test_meaning_keeps_the_grouping(formula, expected):
    assert describe_node(parse(formula)).replace("`", "") == expected

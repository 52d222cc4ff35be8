import pytest
from hypothesis import given
from hypothesis import strategies as st
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from stlkit.language.lexer import StlLexer


def test_lexer_is_registered():
    assert {type(get_lexer_by_name("stlkit")), type(get_lexer_for_filename("car.stl"))} == {StlLexer}


@pytest.mark.parametrize(
    ("code", "token", "expected"),
    [
        ("require r = G (x > 0)", "require", Keyword.Declaration),
        ("require r = G (x > 0)", "G", Keyword),
        ("always (signal > 0 and data or x)", "signal", Name),
        ("always (signal > 0 and data or x)", "data", Name),
        ("always.on -> b", "always.on", Name),
        ("a -> b", "->", Operator.Word),
        ("rise(x > 2.5 ms)", "rise", Keyword),
        ("rise(x > 2.5 ms)", "2.5 ms", Number),
        ("mean[0, 1](x)", "mean", Name.Builtin),
        ('x == "a ""#"" b" # c', '"a ""#"" b"', String),
        ("`# and` > 1 # c", "# c", Comment.Single),
    ],
)
def test_token_types(code, token, expected):
    assert (expected, token) in StlLexer().get_tokens(code)


@given(st.text())
def test_tokens_cover_any_text(text):
    assert "".join(token for _, _, token in StlLexer().get_tokens_unprocessed(text)) == text

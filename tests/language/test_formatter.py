from stlkit.cli.main import main
from stlkit.language import parse_spec
from stlkit.language.formatter import format_spec

UNFORMATTED = """

# Title   \r
SIGNAL  v=`a  # b`  hold 2 s    #trailing
const c=−3 let f( a,b )=G [ 0,40steps ]( !a AND b> - c )



require r=always(   # why
f(p,v)
# on its own

      ->  m==“A”
   )
  -> F(0,1](1<abs( v )<2)
model m=sets( words(
formulas = [ (p),1 ] ,
code={"a" :-1}),alpha=10 % )
  # the end"""

FORMATTED = """\
# Title
signal v = `a  # b` hold 2s  #trailing
const c = -3
let f(a, b) = G[0, 40 steps] (!a and b > -c)

require r = always (  # why
    f(p, v)
    # on its own
    -> m == "A"
)
    -> F(0, 1] (1 < abs(v) < 2)
model m = sets(words(
    formulas=[(p), 1],
    code={"a": -1}), alpha=10%)
# the end
"""


def test_formatting_is_idempotent_and_preserves_comments_and_ast():
    assert format_spec(UNFORMATTED) == FORMATTED
    assert format_spec(FORMATTED) == FORMATTED
    assert parse_spec(UNFORMATTED) == parse_spec(FORMATTED)


def test_aligned_equals_signs_stay_aligned():
    aligned = "const a     = 1\nconst abc   = 2\n\nconst b     = 3\nconst bcd = 4\n"
    assert format_spec(aligned) == "const a   = 1\nconst abc = 2\n\nconst b = 3\nconst bcd = 4\n"


def test_files_without_statements():
    assert format_spec("\n") == ""
    assert format_spec("# only this") == "# only this\n"


def test_fmt_writes_only_with_flag_and_if_all_files_parse(tmp_path, capsys):
    (spec := tmp_path / "a.stl").write_text("const c=1")
    (invalid_spec := tmp_path / "b.stl").write_text("const c=")
    assert main(["fmt", str(spec)]) == 0
    assert capsys.readouterr().out == "const c = 1\n"
    assert main(["fmt", "--check", str(spec)]) == 1
    assert main(["fmt", "-w", str(spec), str(invalid_spec)]) == 2
    assert spec.read_text() == "const c=1"
    assert main(["fmt", "-w", str(spec)]) == 0
    assert spec.read_text() == "const c = 1\n"
    assert main(["fmt", "--check", str(spec)]) == 0

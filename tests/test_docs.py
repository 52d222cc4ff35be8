"""Runs the examples of the README and of each page under docs/, in order, in an empty directory.

In a `console` block, `$ stlkit ...` must exit with status 0, or with N if the command ends in `# exit N`. The lines
below it, if any, are its output on a terminal of 80 columns, and a line of `...` matches any number of lines.
"""

import difflib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from stlkit.cli.main import main
from stlkit.language import parse_spec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (stlkit .*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
LINK = re.compile(r"\]\((?!http)([^)#]+)")
ELLIPSIS = "..."


def run_command(command):
    """Return the exit status. A command that needs no shell runs in this process, which is much faster."""
    if not re.search(r"[|<>*]", re.sub(r"'[^']*'|\"[^\"]*\"", "", command)):
        return main(shlex.split(command, comments=True)[1:])
    stlkit = f'stlkit() {{ {shlex.quote(sys.executable)} -m stlkit "$@"; }}'
    return subprocess.run(["bash", "-c", f"{stlkit}; {command}"], check=False).returncode


def diff_output(documented, printed):
    """Return a unified diff without the lines that `documented` elides, or "" if `printed` matches it."""
    expected, actual = ([line.rstrip() for line in text.rstrip().splitlines()] for text in (documented, printed))
    pattern = "".join(r"(?:.*\n)*?" if line == ELLIPSIS else re.escape(line) + "\n" for line in expected)
    if re.fullmatch(pattern, "".join(f"{line}\n" for line in actual)):
        return ""
    abridged = []
    for _, start, stop, actual_start, actual_stop in difflib.SequenceMatcher(None, expected, actual).get_opcodes():
        abridged += [ELLIPSIS] if expected[start:stop] == [ELLIPSIS] else actual[actual_start:actual_stop]
    lines = actual if abridged == expected else abridged
    return "\n".join(difflib.unified_diff(expected, lines, "documented", "printed", lineterm=""))


def find_mismatches(block, capfd):
    """Run the commands of a `console` block, and yield a description of each difference from the documentation."""
    for command, documented in COMMAND.findall(block.replace("\\\n", " ")):
        expected_status = int(match[1]) if (match := re.search(r"# exit (\d+)$", command)) else 0
        capfd.readouterr()
        status = run_command(command)
        stdout, stderr = capfd.readouterr()
        if status != expected_status:
            yield f"$ {command}\nThe exit status is {status}, not {expected_status}.\n{stderr}"
        if documented.strip() and (diff := diff_output(documented, stderr if status == 2 else stdout)):
            yield f"$ {command}\n{diff}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_match_documented_output_and_status(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    shutil.copytree(ROOT / "specs", "specs")
    namespace, mismatches = {"__name__": "__main__"}, []
    fences = FENCE.findall(page.read_text())
    for language, title, text in fences:
        name_comment = re.match(r"# (\S+\.stl)\b", text) if language == "stl" else None
        if file_name := title or (name_comment and name_comment[1]):
            Path(file_name).parent.mkdir(parents=True, exist_ok=True)
            Path(file_name).write_text(text)
        if language == "python" and not title:
            exec(compile(text, page.name, "exec"), namespace)
        elif language == "console":
            mismatches += find_mismatches(text, capfd)
    if mismatches:
        pytest.fail("\n\n".join(mismatches), pytrace=False)
    for language, _, text in fences:  # Last, since a spec may include a file that a command saves.
        if language == "stl":
            parse_spec(text, str(tmp_path / "example.stl"))


@pytest.mark.parametrize(
    ("documented", "matches"),
    [("a\nb\nc", True), ("a\n...", True), ("...\nb\n...", True), ("a\nb", False), ("...\nb", False), ("c\n...", False)],
)
def test_only_ellipsis_elides_output(documented, matches):
    assert (diff_output(documented, "a\nb \nc\n") == "") == matches


def test_wrong_status_and_output_are_reported(capfd):
    status, output = find_mismatches("$ stlkit --version  # exit 1\nstlkit 0\n", capfd)
    assert "The exit status is 0, not 1." in status
    assert "\n-stlkit 0\n+stlkit " in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    assert [target for target in LINK.findall(prose) if not (page.parent / target).exists()] == []

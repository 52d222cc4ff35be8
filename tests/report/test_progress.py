import io
import sys

from stlkit.report.progress import ProgressBars


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_bars_appear_only_in_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for stream in FakeTerminal(), io.StringIO():
        monkeypatch.setattr(sys, "stderr", stream)
        bars = ProgressBars()
        with bars.step("learn [red]"):
            assert list(bars.track("abc", 3, "letters")) == ["a", "b", "c"]
        assert ("learn [red]" in stream.getvalue()) == ("letters" in stream.getvalue()) == stream.isatty()
        assert sys.stderr is stream


def test_close_restores_the_cursor_during_iteration(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := FakeTerminal())
    bars = ProgressBars()
    next(letters := bars.track("abc", 3, "letters"))
    bars.close()
    assert stream.getvalue().rfind("\x1b[?25h") > stream.getvalue().rfind("\x1b[?25l") >= 0
    letters.close()

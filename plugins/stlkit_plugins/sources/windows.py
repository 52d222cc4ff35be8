"""The source `windows`."""

from stlkit.plugin import Data, Duration, Traces, component
lazy from stlkit.plugin import Windowing, load_windows


@component("windows")
class WindowSource:
    """Long recordings, cut into windows. Windows with a gap or without a label are left out."""

    recordings: Data
    """Recordings with a label for each row, for each recording, or with none."""
    length: Duration
    """The length of a window: a time, or a number of steps."""
    stride: Duration | None = None
    """The distance between the starts of windows. By default, `length`."""
    label: str | None = None
    """The column of labels, unless `recordings` names it. A window gets the class that holds longest in it."""
    group: str | None = None
    """The column that says which windows belong together, such as a subject. By default, those of one recording."""
    ignore: tuple[str, ...] = ()
    """Columns that are not signals."""

    def __post_init__(self) -> None:
        Windowing.parse(self.length, self.stride)

    def load(self) -> Traces:
        windowing = Windowing.parse(self.length, self.stride)
        return load_windows(self.recordings, windowing, self.label, self.group, ignored=self.ignore)

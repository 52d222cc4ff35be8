"""The source `table`."""

from pathlib import Path

from stlkit.plugin import Data, ReadOptions, component
lazy from stlkit.plugin import FileDataset


@component("table")
class TableSource(ReadOptions):
    """Logs or traces: CSV, Parquet, JSON Lines, xlsx, npz, UEA, UCR, ULog, MDF, ROS, CAN, TDMS, MAT, HDF5."""

    path: Path
    """A file, a directory, or a glob pattern such as `logs/*.csv`."""

    def load(self) -> Data:
        return FileDataset(self.path, ReadOptions(**self.to_keywords()))

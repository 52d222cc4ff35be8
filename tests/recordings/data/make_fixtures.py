"""Writes the HDF5 files of the tests. pyfive only reads, so run this with h5py, on a Python that has a build."""

from pathlib import Path

import h5py
import numpy as np

DIRECTORY = Path(__file__).parent

with h5py.File(DIRECTORY / "rig.h5", "w", libver=("earliest", "v108")) as file:
    file["imu/time"] = np.array([1000, 1500, 2000], ">i4")
    file["imu/time"].attrs["units"] = "ms"
    file.create_dataset("imu/raw/accel", data=np.array([[0.1, 2], [0.3, 4], [0.5, 6]], "f4"), compression="gzip")
    file["imu/raw/accel"].attrs["units"] = "m/s^2"
    file["imu/valid"] = [True, False, True]
    file["imu/phase"] = ["idle", "läuft", "idle"]
    file.create_dataset("imu/state", data=[0, 1, 1], dtype=h5py.enum_dtype({"OFF": 0, "ON": 1}, "u1"))
    file["imu/packed"] = np.array([2, -99, 6], "i2")
    file["imu/packed"].attrs.update({"_FillValue": -99, "scale_factor": 0.5})
    file["imu/root"] = file["/"]
    file["gps"] = np.array([(1.25, 7, b"2D"), (1.75, 8, b"3D")], [("t", "f8"), ("speed", "f8"), ("fix", "S2")])
    file["gain"] = 3.0
    file["untimed"] = np.arange(5.0)

with h5py.File(DIRECTORY / "version73.mat", "w", userblock_size=512) as file:
    for name, values, matlab_class in [
        ("run/t", [[0.0, 0.5, 1.0]], "double"),
        ("run/q", [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], "double"),
        ("run/ok", np.array([[1, 0, 1]], "u1"), "logical"),
        ("title", np.array([[65], [66], [67]], "u2"), "char"),
        ("series", np.zeros((1, 6), "u4"), "timeseries"),
        ("#refs#/a", [[1.0, 2.0, 3.0]], "double"),
    ]:
        file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_(matlab_class)
    file["series"].attrs["MATLAB_object_decode"] = 3
with (DIRECTORY / "version73.mat").open("r+b") as stream:
    stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")

"""The guards against overwriting an input, with Windows's rules for paths."""

import ntpath
import os
from types import SimpleNamespace

import pytest

from lightning_lm.io import storage


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    monkeypatch.setattr(storage, "os", SimpleNamespace(path=ntpath, sep="\\", fspath=os.fspath))


@pytest.mark.parametrize(
    ("location", "inside"),
    [
        (r"C:\runs\first\model", True),
        (r"c:/RUNS/First", True),
        (r"C:\runs\other\..\first\model", True),
        (r"C:\runs\first-2\model", False),
        (r"D:\runs\first\model", False),
        ("gs://runs/first/model", False),
    ],
)
def test_a_location_inside_a_folder_is_found_however_it_is_spelled(location, inside):
    assert storage.is_within(location, "C:\\runs\\first\\") == inside


def test_an_absolute_path_has_forward_slashes():
    assert storage.absolute(r"C:\runs\first") == "C:/runs/first"

import os

import fsspec
import pytest

from lightning_lm.errors import UserError
from lightning_lm.io.sources import anchored, expand
from lightning_lm.io.tables.options import ReadOptions


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "set [v2]"
    (folder / "data").mkdir(parents=True)
    for name in ["a.csv", "b.csv", "x,y.csv", "[a.csv,b.csv]", "[ab].csv", "data/p-2.txt", "data/p-10.txt"]:
        (folder / name).touch()
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a.csv,b.csv", ["a.csv", "b.csv"]),
        ("[b.csv, 'x,y.csv']", ["b.csv", "x,y.csv"]),
        ("x,y.csv", ["x,y.csv"]),
        ("[a.csv,b.csv]", ["[a.csv,b.csv]"]),
        ("[ab].csv", ["[ab].csv"]),
        ("[ba].csv", ["a.csv", "b.csv"]),
        ("data/*.txt", ["data/p-2.txt", "data/p-10.txt"]),
        ("data/**", ["data/p-2.txt", "data/p-10.txt"]),
        (["data", "-", "hf:owner/name:test"], ["data", "-", "hf:owner/name:test"]),
    ],
)
def test_sources_expand_alike_before_and_after_anchoring(source, expected, folder, monkeypatch):
    assert expand(source) == expected
    saved = anchored(source)
    monkeypatch.chdir("/")
    assert expand(saved) == [str(folder / name) if (folder / name).exists() else name for name in expected]


def test_a_glob_stays_a_glob():
    assert os.path.basename(anchored("data/*.txt")) == "*.txt"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Dta/p-2.text", "Did you mean data/p-2.txt"),
        ("a.csv,c.tsv", "c.tsv does not exist"),
        ("*.parquet", "No file matches"),
        ("", "empty"),
        ([], "empty"),
        (7, "must be text"),
    ],
)
def test_a_missing_path_is_named(source, message):
    with pytest.raises(UserError, match=message):
        expand(source)


def test_globs_work_on_urls():
    fsspec.filesystem("memory").pipe({"/globbed/1.csv": b"", "/globbed/2.csv": b"", "/globbed/3.txt": b""})
    assert [url[-13:] for url in expand("memory://globbed/*.csv")] == ["globbed/1.csv", "globbed/2.csv"]


@pytest.mark.parametrize(
    "option",
    [{"format": "cvs"}, {"encoding": "utf-9"}, {"encoding": "hex"}, {"separator": "::"}, {"header": 1}],
)
def test_bad_options_are_named_as_typed(option):
    with pytest.raises(UserError, match=f"data.{next(iter(option))}"):
        ReadOptions(**option)

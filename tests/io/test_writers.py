import csv
import datetime
import errno
import gzip
import io
import json
import tempfile
from decimal import Decimal

import openpyxl
import pyarrow.parquet
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.tables import typed_writers
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.io.tables.writer import open_writer

NAMES = ["a.csv", "a.tsv.gz", "a.json.xz", "a.jsonl.bz2", "a.parquet", "a.xlsx"]
DAY = datetime.datetime(2024, 3, 1)


def write(path, rows, columns=("text",)):
    with open_writer(path, list(columns)) as writer:
        writer.write([])
        for row in rows:
            writer.write([row])
    return path


@pytest.mark.parametrize("name", NAMES)
@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(texts=st.lists(st.text(',\t"\n\r é\x85\0\x0b\uffff') | st.text() | st.just("_x000D_"), max_size=4))
def test_texts_come_back_as_written(tmp_path_factory, name, texts):
    rows = [{"text": "t" + text, "label": "x"} for text in texts]
    path = write(tmp_path_factory.getbasetemp() / name, rows, ["text", "label"])
    assert list(open_table(path, ReadOptions(encoding="utf-8")).rows()) == rows


@pytest.mark.parametrize("name", NAMES)
def test_late_keys_and_nested_values_are_kept(tmp_path, name):
    rows = [{"text": "a"}, {"text": "b", "probabilities": {"neg": 0.25, "pos": 0.75}}]
    found = list(open_table(write(tmp_path / name, rows)).rows())[1]["probabilities"]
    assert (found if "json" in name or "parquet" in name else json.loads(found)) == rows[1]["probabilities"]


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_write_keeps_the_old_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), open_writer(tmp_path / name, ["text"]) as writer:
        writer.write([{"text": "new"}])
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_formulas_stay_text(tmp_path, caplog):
    formulas, others = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"], ["-1", "-1.5e3", "a=b", "#N/A", -2]
    rows = [{"=key": value} for value in formulas + others]
    with gzip.open(write(tmp_path / "a.csv.gz", rows, []), "rt", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == [f"'{text}" for text in ["=key", *formulas]] + list(map(str, others))
    assert "7 in all" in caplog.text
    column = openpyxl.load_workbook(write(tmp_path / "a.xlsx", rows, [])).active["A"]
    assert [cell.value for cell in column] == ["=key", *formulas, *others]
    assert [cell.data_type for cell in column] == ["s"] * 11 + ["n"]


def test_standard_output_is_strict_json(capsys):
    odd = {"nan": [float("nan")], "inf": float("inf"), "day": DAY, "raw": b"\xff", "sum": Decimal("1.10")}
    write(None, [{"text": "é\x85\ud83d"}, odd])
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == [
        {"text": "é\x85\ud83d"},
        {"nan": [None], "inf": "inf", "day": "2024-03-01T00:00:00", "raw": "base64:/w==", "sum": "1.10"},
    ]
    with open_writer(None, ["text"], format="csv") as writer:
        writer.write([{"text": "é"}])
    assert capsys.readouterr().out == "text\r\né\r\n"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None, 1, 2.5], [None, 1.0, 2.5]),
        ([None, None], [None, None]),
        ([None, DAY], [None, DAY]),
        ([Decimal("1.5"), Decimal("100.25")], [Decimal("1.5"), Decimal("100.25")]),
        ([{"a": 1}, {"b": [2]}], [{"a": 1, "b": None}, {"a": None, "b": [2]}]),
        ([1, "007", None], ["1", "007", None]),
        ([True, 0.5], ["true", "0.5"]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([2**70], [str(2**70)]),
        ([{}, {}], ["{}", "{}"]),
        ([[1], ["a"]], ["[1]", '["a"]']),
        (["\ud83d"], ["\ufffd"]),
    ],
)
def test_parquet_types_fit_every_value(tmp_path, values, expected):
    path = write(tmp_path / "a.parquet", [{"text": value} for value in values])
    assert pyarrow.parquet.ParquetFile(path).read()["text"].to_pylist() == expected


def test_a_sheet_neither_rounds_nor_cuts(tmp_path, monkeypatch):
    values = [2**60 + 1, DAY.replace(tzinfo=datetime.UTC), DAY, "x" * 32_767]
    sheet = openpyxl.load_workbook(write(tmp_path / "a.xlsx", [{"text": value} for value in values])).active
    assert [cell.value for cell in sheet["A"][1:]] == [str(2**60 + 1), values[1].isoformat(), *values[2:]]
    with pytest.raises(UserError, match=r"'text' of row 1 .* 32,767"):
        write(tmp_path / "a.xlsx", [{"text": "😀" * 16_384}])
    monkeypatch.setattr(typed_writers, "MAX_SHEET_ROWS", 3)
    with pytest.raises(UserError, match="only 2 rows"):
        write(tmp_path / "a.xlsx", [{"text": "a"}] * 3)


@pytest.mark.parametrize("name", ["a.txt", "a", "a.xlsx.gz", "a.csv.zip", "folder.csv", "file/a.csv"])
def test_an_unusable_name_is_refused(tmp_path, name):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=name):
        write(tmp_path / name, [])


class FullFile(io.FileIO):
    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_the_disk_that_is_full_is_the_one_named(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", lambda: FullFile(tmp_path / "spool", "w+"))
        with pytest.raises(UserError, match=f"holds {tempfile.gettempdir()} is full.*TMPDIR"):
            write(tmp_path / "out/a.csv", [{"text": "a"}])
    monkeypatch.setattr(storage, "open", lambda path, mode: FullFile(path, "w+"), raising=False)
    with pytest.raises(UserError, match=f"holds {tmp_path}/out is full"):
        write(tmp_path / "out/a.csv", [{"text": "a"}])
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (FileNotFoundError("no such bucket"), "bucket does not exist"),
        (KeyError("token"), "Cannot reach"),
    ],
)
def test_a_bucket_that_fails_gives_no_traceback(monkeypatch, error, message):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(MemoryFileSystem, "put_file", fail)
    monkeypatch.setattr(MemoryFileSystem, "glob", fail)
    with pytest.raises(UserError, match=message):
        write("memory://absent/a.csv", [{"text": "a"}])
    with pytest.raises(UserError, match=r"No file matches|Cannot reach"):
        open_table("memory://absent/*.csv")

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import re
import subprocess
import sys
import zipfile

import fsspec
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lightning_lm.errors import UserError
from lightning_lm.io.decoding import MAX_RECORD
from lightning_lm.io.tables import json_rows
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.reader import open_table

CLEAN = 'text,label\n"Café, at last",1\nNone,0\n007,1\n'
ROWS = [
    {"text": "Café, at last", "label": "1"},
    {"text": "None", "label": "0"},
    {"text": "007", "label": "1"},
]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=120)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def read(content, name="data.csv", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(open_table(folder / name, ReadOptions(**options)).rows())

    return read


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.csv", content)
    return buffer.getvalue()


def workbook(**sheets):
    import openpyxl

    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


SAME_AS_CLEAN = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "ctrl-z": CLEAN + "\x1a",
    "blank rows": "\n" + CLEAN.replace("None", "\n,\n  \nNone") + "\n,\n",
    "title": "Reviews\n" + CLEAN,
    "padded title": "Reviews of March,\n,\n" + CLEAN,
    "title with a comma": "Reviews, March 2024\n\n" + CLEAN,
    "notes": "# exported\nDate,2024-03-01\n\n" + CLEAN,
    "column groups": "Details,Values\n" + CLEAN,
    "repeated header": CLEAN.replace("007", "text,label\n007"),
    "excel hint": "sep=;\ntext;label\nCafé, at last;1\nNone;0\n007;1\n",
    "pipes": "text|label\nCafé, at last|1\nNone|0\n007|1\n",
    "tabs as excel quotes them": 'text\tlabel\n"Café, at last"\t1\nNone\t0\n007\t1\n',
    "single quotes": CLEAN.replace('"', "'"),
    "spaces": 'label, text\n1, "Café, at last"\n0, None\n1, 007\n',
    "margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "separator after each record": 'text,label\n"Café, at last",1,\nNone,0,\n007,1,\n',
    **{
        name: CLEAN.encode(name)
        for name in ["utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
    },
    **{module.__name__: module.compress(CLEAN.encode()) for module in [gzip, bz2, lzma]},
    "zip": zipped(data=CLEAN),
    "json lines": JSON_LINES.replace("\n", "\n\n"),
    "json array": json.dumps(ROWS, indent=2),
    "json objects": "".join(json.dumps(row, indent=1) for row in ROWS),
    "json wrapper": json.dumps({"message": "ok", "data": ROWS}),
    "json columns": json.dumps({key: [row[key] for row in ROWS] for key in ROWS[0]}),
    "pandas columns": json.dumps({key: {i: row[key] for i, row in enumerate(ROWS)} for key in ROWS[0]}),
    "pandas split": json.dumps({"columns": list(ROWS[0]), "data": [list(row.values()) for row in ROWS]}),
}


@pytest.mark.parametrize("name", ["data.csv", "DATA.TXT", "data"])
@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_files_as_people_save_them_read_like_clean_ones(read, form, name):
    assert read(SAME_AS_CLEAN[form], name) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tsv", 'text\tlabel\n"Best in years\t0\nA 7"\t1\n', ['"Best in years', 'A 7"']),
        ("a.tsv", 'text\tlabel\n"Wow"\t0\nplain\t1\n', ['"Wow"', "plain"]),
        ("a.tsv", 'text\tlabel\n"a\tb\nc"\t0\n"say ""x"""\t1\n', ["a\tb\nc", 'say "x"']),
        ("a.tsv", "text\tlabel\n" + '"a, b"\t0\n' * 600 + '"open\t1\n', ['"a, b"'] * 600 + ['"open']),
        ("a.csv", 'text,label\n"say \\"x\\", C:\\new",1\n', ['say "x", C:\\new']),
        ("a.csv", 'text\nSlow, but good\n""\n"Quoted, too"\n', ["Slow, but good", "", "Quoted, too"]),
        ("a.csv", "text,label\n" + "x" * 200_000 + ",1\n", ["x" * 200_000]),
        (
            "a.txt",
            "One, two\n\nThree, four\x85five\u2028six\n\n",
            ["One, two", "", "Three, four\x85five\u2028six"],
        ),
        ("a.txt", "\tIndented\n\tlines\n\tof prose\n", ["\tIndented", "\tlines", "\tof prose"]),
        ("a.csv", "text,label\n'Tis good,1\nThe boys',0\n", ["'Tis good", "The boys'"]),
        ("a.txt", "[1] A note\n{braces}\n", ["[1] A note", "{braces}"]),
        ("a.txt", '["one", "two"]', ["one", "two"]),
        ("a.json", '{"text": "one", "tags": [{"a": 1}]}', ["one"]),
    ],
    ids=range(13),
)
def test_texts_stay_whole(read, name, content, expected):
    assert [row["text"] for row in read(content, name)] == expected


@pytest.mark.parametrize(
    ("content", "columns", "count"),
    [
        ('"5","Loved it"\n"1","Awful, truly"\n', ["column_1", "column_2"], 2),
        ("good,Loved it\nbad,Awful\ngood,Fine\n", ["column_1", "column_2"], 3),
        ("Loved it, truly.\nAwful.\n", ["column_1"], 2),
        ("Meinung,Note\nSehr gut,1\n", ["Meinung", "Note"], 1),
        ("Kommentar\nSehr gut\nNicht gut\n", ["Kommentar"], 2),
        (",text\n0,Loved it\n", ["column_1", "text"], 1),
        ("0,1\nLoved it,1\n", ["0", "1"], 1),
        ("text,note,note\nLoved it,a,b\n", ["text", "note", "note_2"], 1),
    ],
)
def test_headers_are_told_from_data(read, content, columns, count):
    assert [list(row) for row in read(content)] == [columns] * count


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Angaben,Werte\nMeinung,Note\nGut,1\nSchlecht,0\nNa ja,0\n", "line 2 looks like part of the header"),
        ("Q1,Q2\nHow did you like it?,How many stars do you give?\nGood,1\nBad,0\nSo so,0\n", "line 2 looks"),
        (CLEAN + "Total,2\n", "line 5 looks like a total"),
    ],
)
def test_a_doubtful_row_is_refused_until_the_header_is_named(read, content, message):
    with pytest.raises(UserError, match=f"{message}.*data.header=true"):
        read(content)
    assert len(read(content, header=True)) == 4


def test_options_overrule_what_is_found(read):
    assert read("text,label\na,1\n", header=False)[0] == {"column_1": "text", "column_2": "label"}
    assert read("1:2\na:b\n", separator=":", header=True) == [{"1": "a", "2": "b"}]
    assert read("text,label\n", format="text") == [{"text": "text,label"}]
    assert read("Kırık\n".encode("cp1254"), "a.txt", encoding="cp1254") == [{"text": "Kırık"}]


BROKEN = [
    ("a.csv", "text,label\nFine,1\nSlow, but good,1\n", "line 3: expected 2 fields but found 3"),
    ("a.csv", "text,label\nSlow, but good,1\nDull, long,0\nOh, no,0\n", "line 2: expected 2"),
    ("a.csv", "text,label\nFine,1\nSlow, but good,\n", "line 3"),
    ("a.csv", 'text,label\n"two\nlines",1\nshort\n', "line 4: expected 2 fields but found 1"),
    ("a.csv", 'text,label\nFine,1\n"Open,1\nMore,0\n', "line 3: a quote is never closed"),
    ("a.csv", "a," * 20_000, "line 1.*limit of 16,384"),
    ("a.tsv", "text\tlabel\nFine\t1\nTab\there\t0\n", "line 3"),
    ("a.jsonl", JSON_LINES + '{"text": "cut\n' + JSON_LINES, "line 4"),
    ("a.json", json.dumps(ROWS)[:-1], "ends inside its array"),
    ("a.json", '{"text": "a", "text": "b"}', "two values"),
    ("a.json", "[1, 2]", "must be a string or an object"),
    ("a.json", json.dumps({"train": ROWS, "test": ROWS}), r"splits \(train, test\)"),
    ("a.json", json.dumps({"books": ROWS, "films": ROWS}), "several tables"),
    ("a.jsonl", '{"text": ' + "[" * 101 + "]" * 101 + "}", "limit of 100"),
    ("a.jsonl", '{"text": ' + "[" * 100_000, "limit of 100"),
    ("a.csv", CLEAN.encode("utf-8-sig") + b"Caf\xe9,1\n", "line 5: this is not valid utf-8.*data.encoding"),
    ("a.csv.gz", gzip.compress(CLEAN.encode())[:-9], "cut short"),
    ("a.zip", zipped(a=CLEAN, b=CLEAN), "holds 2 files"),
    ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(99), "Save it as .xlsx"),
    ("a.parquet", b"PAR1\x15" + bytes(99), "not a whole Parquet file"),
    ("a.bin", bytes(range(128)) * 99, "binary data"),
]


@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=range(len(BROKEN)))
def test_broken_files_are_refused_by_name_and_line(read, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(content, name)


@pytest.mark.parametrize(
    ("name", "start"), [("a.csv", 'text,label\n"'), ("a.jsonl", '\n{"text": "')], ids=["csv", "json"]
)
def test_an_endless_record_is_refused(read, name, start):
    with pytest.raises(UserError, match=r"line 2.*limit of 64,000,000"):
        read(start.encode() + (b"x" * 999_999 + b"\n") * (MAX_RECORD // 1_000_000 + 2), name)


RUSSIAN = "Фильм оказался очень хорошим, и мы с удовольствием посмотрели его ещё раз всей семьёй."
TOO_LITTLE = pytest.mark.xfail(reason="chardet takes it for another code page", strict=True)
JAPANESE = "この映画はとても面白かったので、家族と一緒にもう一度見に行きたいと思っています。"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        pytest.param(
            "It was a plain film.\n" * 60_000 + "It’s a “gem”, and the café is naïve",
            "cp1252",
            marks=pytest.mark.xfail(reason="in chardet 7.8 it ties with cp1257, and loses"),
        ),
        ("plain\n" * 200_000 + "Déjà vu", "utf-8"),
        pytest.param("plain\n" * 200 + "Déjà vu", "cp1252", marks=TOO_LITTLE),
        pytest.param("Café, it’s fine", "mac_roman", marks=TOO_LITTLE),
        ("ok\nKırık geldi", "cp1254"),
        ("Zażółć gęślą jaźń", "cp1250"),
        ("Film je odličan, glumci su izvrsni i priča teče. Neću ga zaboraviti.", "cp1250"),
        ("„Großer Spaß“, für alle", "cp1252"),
        ("a" + "é" * 600_000, "utf-8"),
        ("\n".join([RUSSIAN] * 4), "cp1251"),
        ("\n".join([JAPANESE] * 4), "euc_jp"),
    ],
    ids=range(11),
)
def test_encodings_are_found(read, text, encoding, caplog):
    assert [row["text"] for row in read(text.encode(encoding), "a.txt")] == text.split("\n")
    assert ("data.encoding" in caplog.text) == (encoding != "utf-8")


def test_a_byte_order_mark_overrules_the_option(read):
    assert read(CLEAN.encode("utf-16"), encoding="cp1252") == ROWS


def test_what_follows_the_detected_bytes_is_read_as_utf8_or_refused(read, monkeypatch):
    monkeypatch.setattr("lightning_lm.io.decoding._MOST_DETECTED", 12)
    assert read(CLEAN) == ROWS
    with pytest.raises(UserError, match="line 2: this is not valid utf-8"):
        read(CLEAN.encode("cp1252"))


@SEEDED
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff")), st.integers(0, 2100))
def test_valid_utf8_is_read_as_utf8(read, text, offset):
    line = f'{"a" * offset}<meta charset="koi8-r">{text}'
    assert read(line, "a.txt", format="text") == [{"text": line}]


@SEEDED
@given(
    st.lists(st.text(",;\t|\"\\\n\r 'aé€\x85\0") | st.text(), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_whatever_the_csv_module_writes_is_read_back(read, texts, separator, quoting, label_first):
    assume(separator != "\t" or not any("\t" in text and re.search("[\r\n]", text) for text in texts))
    rows = [{"text": text, "label": str(i % 2)} for i, text in enumerate(texts)]
    buffer = io.StringIO()
    names = ["label", "text"] if label_first else ["text", "label"]
    writer = csv.DictWriter(buffer, names, delimiter=separator, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    assert read(buffer.getvalue(), encoding="utf-8") == rows


@pytest.mark.xfail(reason="Each line is a whole row with a stray quote, as in GLUE", strict=True)
def test_a_quoted_tsv_field_that_splits_into_whole_rows(read):
    assert read('label\ttext\n0\t"a\nb\tc"\n') == [{"label": "0", "text": "a\nb\tc"}]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@settings(SEEDED, max_examples=50)
@given(st.lists(st.fixed_dictionaries({"text": VALUES}), max_size=4), st.integers(1, 9))
def test_json_is_read_back_wherever_a_block_ends(read, rows, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_BLOCK", block)
        assert read(json.dumps(rows, indent=1), "a.json") == rows
        assert read("\n".join(map(json.dumps, rows)), "a.jsonl") == rows


def test_standard_input_keeps_a_late_key_and_names_lines(monkeypatch):
    content = JSON_LINES * 1000 + '\n{"text": "last", "late": [1]}\n'
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(content.encode()))))
    table = open_table("-")
    assert table.columns == ["text", "label", "late"]
    assert list(table.rows()) == [*ROWS * 1000, {"text": "last", "late": [1]}]
    assert table.location(3000) == "standard input, line 3002"


def test_sheets_keep_their_values(read):
    day = datetime.datetime(2024, 3, 1)
    rows = [
        ["Reviews"],
        [],
        [None, "Text", "Label", "Day"],
        [None, "=)", 1, day],
        [],
        [None, "a_x000D_b", 0.5],
    ]
    assert read(workbook(notes=[["About this file"]], data=rows), "a.xlsx") == [
        {"Text": "=)", "Label": 1, "Day": day},
        {"Text": "a\rb", "Label": 0.5, "Day": None},
    ]
    two = workbook(train=[["text"], ["a"]], test=[["text"], ["b"]])
    assert read(two, "a.xlsx", sheet="Test") == [{"text": "b"}]
    with pytest.raises(UserError, match=r"train, test.*data\.sheet"):
        read(two, "a.xlsx")
    with pytest.raises(UserError, match="row 3 looks like a total"):
        read(workbook(data=[["text", "label"], ["a", 1], ["Total", 1]]), "a.xlsx")


def test_a_merged_cell_stands_for_each_of_its_rows(read):
    import openpyxl

    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in [
        ["Reviews"],
        ["label", "text"],
        [1, "a"],
        [None, "b"],
        [None, "c"],
        [0, "tall"],
        [],
        [1, "d"],
    ]:
        book.active.append(row)
    for cells in ("A1:B1", "A3:A4", "A6:A7", "B6:B7"):
        book.active.merge_cells(cells)
    book.save(buffer)
    rows = [tuple(row.values()) for row in read(buffer.getvalue(), "a.xlsx")]
    assert rows == [(1, "a"), (1, "b"), (None, "c"), (0, "tall"), (1, "d")]


def test_a_formula_gives_its_saved_result(read):
    plain, saved = (
        zipfile.ZipFile(io.BytesIO(workbook(data=[["text", "label"], ["a", "=1+1"]]))),
        io.BytesIO(),
    )
    with zipfile.ZipFile(saved, "w") as archive:
        for name in plain.namelist():
            archive.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>2</v>", plain.read(name)))
    assert read(saved.getvalue(), "a.xlsx") == [{"text": "a", "label": 2}]


def test_parquet_and_zstandard_are_read_from_a_url():
    import pyarrow.parquet

    memory = fsspec.filesystem("memory")
    with memory.open("/shards/1.parquet", "wb") as file:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), file, row_group_size=2)
    memory.pipe("/shards/2.csv.zst", pyarrow.compress(CLEAN.encode(), "zstd", asbytes=True))
    assert list(open_table("memory://shards").rows()) == ROWS * 2


def test_a_small_csv_needs_no_heavy_import(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN, encoding="utf-8")
    program = (
        "import sys; from lightning_lm.io import texts; from lightning_lm.io.tables import writer;"
        "texts.read_texts('a.csv');"
        "print(*{'datasets', 'pandas', 'pyarrow', 'numpy', 'torch', 'fsspec'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).split() == []

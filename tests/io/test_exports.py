"""Tables as other tools export them."""

import io
import json
import random
import zipfile

import openpyxl
import pytest

from lightning_lm.errors import UserError
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.io.texts import read_texts

TEXTS = ["A warm and clever story", "Dull from start to end", "Great fun, well made", "Two hours lost"]
LABELS = ["good", "bad", "good", "bad"]
ROWS = list(enumerate(zip(TEXTS, LABELS, strict=True)))
DAY = "Wed Jan 01 10:00:0{} +0000 2025"


def lines(make):
    return "".join(json.dumps(make(i, text, label)) + "\n" for i, (text, label) in ROWS)


def table(header, row):
    return header + "\n" + "".join(row.format(i=i, t=text, label=label) + "\n" for i, (text, label) in ROWS)


def annotation(*choices, name="mood", **more):
    return {"result": [{"from_name": name, "type": "choices", "value": {"choices": choices}}], **more}


def task(i, text, *annotations):
    counts = {"total_annotations": 1, "cancelled_annotations": i % 2, "total_predictions": 0}
    return {"id": i, "annotations": annotations, "data": {"my_field": text}, "predictions": [], **counts}


def studio(make):
    return json.dumps([task(i, text, *make(label)) for i, (text, label) in ROWS])


@pytest.fixture
def write(tmp_path):
    def write(content, name="export"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


SURVEY_ROW = '2025-01-0{i} 10:00:00,R_{i}x,"{t}",{label}'
EXPORTS = {
    "fasttext.txt": table("", "__label__{label} {t}"),
    "fasttext tabs.tsv": table("", "__label__{label}\t{t}"),
    "fasttext last.train": table("", "{t} __label__{label}"),
    "doccano.jsonl": lines(lambda i, t, label: {"id": i, "text": t, "label": [label], "Comments": []}),
    "doccano 1.4.jsonl": lines(lambda i, t, label: {"id": i, "data": t, "label": [label]}),
    "studio.json": studio(lambda label: [annotation(label)]),
    "studio votes.json": studio(lambda label: [annotation("odd"), annotation(label), annotation(label)]),
    "studio truth.json": studio(lambda label: [annotation("odd"), annotation(label, ground_truth=True)]),
    "studio skip.json": studio(lambda label: [annotation("odd", was_cancelled=True), annotation(label)]),
    "studio.csv": table(
        "annotation_id,annotator,created_at,id,lead_time,mood,text,updated_at",
        '{i},1,2025-01-01T10:00:00Z,{i},1.{i},{label},"{t}",2025-01-01T10:00:00Z',
    ),
    "nested.jsonl": lines(
        lambda i, t, label: {"posted": DAY.format(i), "review": {"body": t, "label": label}, "by": "Al B"}
    ),
    "nested unnamed.jsonl": lines(
        lambda i, t, label: {"am": f"2025-01-0{i}T10:00:00Z", "beitrag": {"inhalt": t}, "label": label}
    ),
    "own text first.jsonl": lines(
        lambda i, t, label: {"quoted": {"text": "Not this one"}, "full_text": t, "label": label}
    ),
    "lesser names.jsonl": lines(
        lambda i, t, label: {"meinung": t, "urteil": label, "by": {"message": "ok", "bot": i % 2, "new": 0}}
    ),
    "search.json": json.dumps(
        {"took": "3 ms", "hits": {"hits": [{"_source": {"text": t, "label": c}} for _, (t, c) in ROWS]}}
    ),
    "api.json": json.dumps({"message": "ok", "data": [{"meinung": t, "label": c} for _, (t, c) in ROWS]}),
    "qualtrics.csv": table(
        "StartDate,ResponseId,Q1,label\nStart Date,Response ID,How was it?,Your mood\n"
        + ",".join(['"{""ImportId"":""x""}"'] * 4),
        SURVEY_ROW,
    ),
    "qualtrics under a title.csv": table(
        "Visits\n\nStartDate,ResponseId,Q1,label\nStart Date,Response ID,How was it?,Your mood", SURVEY_ROW
    ),
    "qualtrics short.csv": table(
        "StartDate,ResponseId,Q1,label\nStart Date,Response ID,How was it?,Your mood", SURVEY_ROW
    ),
    "surveymonkey.csv": table(
        "Start Date,Respondent ID,How was it?,label\n,,Open-Ended Response,Response", SURVEY_ROW
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_texts_and_labels(write, name):
    file = read_texts(write(EXPORTS[name], name))
    assert (list(file.texts), file.labels) == (TEXTS, [(label,) for label in LABELS])


@pytest.mark.parametrize(
    ("format", "content", "labels"),
    [
        ("fasttext", "no label\n__label__a __label__b two\n", ["", '["a", "b"]']),
        ("doccano", "id,text,label\n1,one,a\n2,two,a#b\n", ["a", '["a", "b"]']),
        (
            "label_studio",
            json.dumps([task(1, "x y"), task(2, "z y", annotation("b", "a"))]),
            ["", '["a", "b"]'],
        ),
        ("qualtrics", "text,label\nHow was it?,Mood\none,a\n", ["a"]),
        ("surveymonkey", "text,label\nWhy,Mood\none,a\n", ["a"]),
    ],
)
def test_each_export_has_a_name(write, format, content, labels):
    assert read_texts(write(content), ReadOptions(format=format)).labels == [(label,) for label in labels]


def test_label_studio_guesses_no_label(write, caplog):
    assert set(read_texts(write(studio(lambda label: [annotation("a"), annotation("b")]))).labels) == {("",)}
    assert "disagree" in caplog.text
    with pytest.raises(UserError, match=r"'mood'.*'topic'.*data\.label_column"):
        read_texts(write(studio(lambda label: [annotation(label), annotation("x", name="topic")])))
    with pytest.raises(UserError, match="no label column"):
        read_texts(write(studio(lambda label: [])))


def test_a_lesser_column_never_stands_in_for_the_text(write):
    chats = write(lines(lambda i, t, label: {"shop": f"Shop {i}", "turns": [{"says": t}]}))
    with pytest.raises(UserError, match=r"data\.text_column=turns\.0\.says"):
        read_texts(chats, labels=False)
    assert read_texts(chats, ReadOptions(text_column="turns.0.says"), labels=False).texts == TEXTS
    with pytest.raises(UserError, match="no text column"):
        read_texts(write(lines(lambda i, t, label: {"posted": DAY.format(i), "n": i})), labels=False)


@pytest.mark.parametrize("names", [["Title", "body"], "[title, body]", "title,body"])
def test_a_title_and_a_body_make_one_text(write, names):
    file = write("title,body,label\nGreat,I loved it,1\n,No title,0\nNo body,,0\n", "a.csv")
    assert read_texts(file, ReadOptions(text_column=names)).texts == [
        "Great I loved it",
        "No title",
        "No body",
    ]


def test_a_missing_value_hides_neither_a_row_nor_a_column(write):
    assert len(read_texts(write('"A fine film",n/a\n"A dull one",0.5\n"So so",2.5\n', "a.csv"))) == 3
    flags = write("text,joy,fear\nA fine film,1,NA\nA dull one,0,1\n", "a.csv")
    assert read_texts(flags).columns.labels == ["joy", "fear"]


def repacked(change):
    book, plain, packed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["text", "label"])
    book.active.append(["fine", 1])
    book.save(plain)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b"</sheetData>", change + b"</sheetData>"))
    return packed.getvalue()


def styled_rows(count):
    return b"".join(b'<row r="%d"><c r="XFD%d" s="0"/></row>' % (n, n) for n in range(3, 3 + count))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (b'<row r="2000000000"><c r="A2000000000"/></row>', "limit of 1,048,576"),
        (styled_rows(5000), "limit of 1,000,000"),
        (b"<row>" + b"<c/>" * 6_000_000 + b"</row>", "limit of 100 times"),
    ],
    ids=["rows", "columns", "packing"],
)
def test_absurd_sheets_are_refused(write, change, message):
    with pytest.raises(UserError, match=message):
        read_texts(write(repacked(change), "a.xlsx"))


def test_a_few_rows_styled_to_the_last_column_are_read(write):
    assert read_texts(write(repacked(styled_rows(3)), "a.xlsx")).texts == ["fine"]


PIECES = [*'",;\t\n\r[]{}:\\ 0\0', "null", "[]", "{}", '""', "1e999", "__label__", "é", "\ufeff", '"data":']


@pytest.mark.parametrize("name", EXPORTS)
def test_a_damaged_export_is_read_or_refused_but_never_crashes(write, name):
    generator, read = random.Random(name), 0
    for _ in range(25):
        content = EXPORTS[name]
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(content))
            content = content[:at] + generator.choice(PIECES) + content[at + generator.choice([0, 1, 9]) :]
        try:
            file = read_texts(write(content, name), ReadOptions(encoding="utf-8"))
        except UserError as error:
            assert name in str(error)
        else:
            read += 1
            assert len(file) == len(file.labels) == len(list(open_table(write(content, name)).rows()))
    assert read or name.endswith((".json", ".jsonl"))

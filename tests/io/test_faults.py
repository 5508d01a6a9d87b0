"""Small files that are easy to misread. Their labels are model-labelled."""

import csv
from pathlib import Path

import pytest

from lightning_lm.errors import UserError
from lightning_lm.io.texts import read_texts

FAULTS = Path(__file__).parent / "faults"
TEXTS = [
    "The room was clean and the staff were kind",
    "Easy to set up and quiet in use",
    "Good value for the price",
    "The battery died after two days",
    "Support never answered my emails",
    "The handle came off in a week",
]
LABELS = [("good",)] * 3 + [("bad",)] * 3


def cells(name, encoding="utf-8", **dialect):
    with open(FAULTS / name, encoding=encoding, newline="") as file:
        return list(csv.reader(file, **dialect))


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("survey_two_headers.csv", TEXTS),
        ("survey_open_ended.csv", ["Bath", "north", "coast", "Leeds", "Wales", "York"]),
        ("single_quotes.csv", [row[1] for row in cells("single_quotes.csv", delimiter=";", quotechar="'")]),
        ("mac_roman.csv", [row[0] for row in cells("mac_roman.csv", "mac_roman")[1:]]),
    ],
)
def test_the_texts_are_found_whole(name, texts):
    assert read_texts(FAULTS / name, labels=False).texts == texts


def test_a_surveys_second_header_is_told_from_a_row_with_no_id(tmp_path):
    rows = [", ".join(reversed(row)).upper() for row in cells("survey_two_headers.csv")]
    (path := tmp_path / "a.csv").write_text("\n".join(rows).replace("RESPONSE", "Response"))
    assert read_texts(path, labels=False).texts == [text.upper() for text in TEXTS]
    path.write_text("respondent_id,text\n,First one\n2,Second one\n")
    assert read_texts(path, labels=False).texts == ["First one", "Second one"]


def test_the_labels_are_found():
    assert read_texts(FAULTS / "merged_labels.xlsx").labels == LABELS
    assert read_texts(FAULTS / "nearly_empty_columns.csv").columns.labels == ["v1"]


def test_constant_flags_do_not_hide_the_labels():
    table = {"text": TEXTS, "emojis": [True] * 6, "retweeted": [False] * 6, "mood": [*"aaabbb"]}
    assert read_texts(table).columns.labels == ["mood"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("splits.json", r"holds splits \(train, val, test\)"),
        ("constant_flags.csv", "none of 'emojis', 'retweeted' has values that differ"),
        ("strict.xlsx", "save it as an ordinary Excel Workbook"),
        ("web_page.xls", "is HTML"),
        pytest.param(
            "one_broken_byte.csv",
            f"line {len(cells('one_broken_byte.csv', 'latin-1'))}: this is not valid utf-8",
            marks=pytest.mark.xfail(reason="chardet takes it for a code page", strict=True),
        ),
    ],
)
def test_a_refusal_names_the_cause(name, message):
    with pytest.raises(UserError, match=message):
        read_texts(FAULTS / name)


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ";"), ("tsv", "\t")])
def test_results_keep_their_inputs_separator_and_mark(cli, tmp_path, suffix, separator):
    source, output = FAULTS / "semicolons_and_mark.csv", tmp_path / f"out.{suffix}"
    cli("predict", "checkpoint=lda-wiki", f"input={source}", "top=2", f"output={output}")
    header, row = cells(output, delimiter=separator)
    assert (header[:3], row[:2]) == (["\ufeffid", "text", "prediction"], ["1", "Très bon café 😍"])


def test_a_model_that_knows_classes_by_number_reads_parquet_that_names_them(cli, tmp_path):
    import datasets

    table = {"text": TEXTS * 3, "label": [2, 2, 1, 1, 0, 0] * 3}
    data = datasets.Dataset.from_dict(table)
    data.to_parquet(numbered := tmp_path / "numbered.parquet")
    named = data.cast_column("label", datasets.ClassLabel(names=["z", "x", "y"]))
    named.to_parquet(tmp_path / "named.parquet")
    cli("train", "recipe=tfidf", f"data.train={numbered}", f"output_dir={tmp_path}/run")
    scores = cli("evaluate", f"checkpoint={tmp_path}/run", f"data.test={tmp_path}/named.parquet").json
    assert scores["accuracy"] == 1

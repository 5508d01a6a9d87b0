import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

from lightning_lm.errors import UserError
from lightning_lm.io.corpus import prepare_corpus
from lightning_lm.io.sources import anchored, describe, expand, in_memory, walk
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.reader import content_digest, open_table
from lightning_lm.io.texts import as_texts, read_texts, split_folders

COLUMNS = {"review": ["très bon", None, "bad\0"], "label": ["pos", "neg", None]}
KINDS = {
    "dict": lambda: COLUMNS,
    "dict of arrays": lambda: {"review": pd.Series(COLUMNS["review"]), "label": pa.array(COLUMNS["label"])},
    "rows": lambda: pa.table(COLUMNS).to_pylist(),
    "frame": lambda: pd.DataFrame(COLUMNS, index=[7, 7, "x"]),
    "nullable frame": lambda: pd.DataFrame(COLUMNS).convert_dtypes().astype({"label": "category"}),
    "arrow": lambda: pa.table(COLUMNS),
    "dataset": lambda: datasets.Dataset.from_dict(
        {**COLUMNS, "label": [1, 0, -1]},
        datasets.Features(review=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"])),
    ).with_format("numpy"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_reads_alike(kind):
    data = KINDS[kind]()
    texts = read_texts(data)
    assert list(texts.texts) == as_texts(data) == ["très bon", "", "bad\0"]
    assert texts.labels == [("pos",), ("neg",), ("",)]
    assert list(prepare_corpus(data).documents()) == ["très bon".encode(), b"", b"bad\0"]
    assert content_digest(data) == content_digest(COLUMNS)
    assert in_memory(data) and anchored(data) is data and expand(data)[0] is data
    assert split_folders(data) == {} and describe(data).startswith("the ")


def test_tables_and_paths_mix_in_a_list(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nfine,pos\n")
    source = [tmp_path / "a.csv", pd.DataFrame({0: ["so dull"], 1: ["neg"]})]
    assert in_memory(source) and not in_memory(source[:1]) and not in_memory(None)
    assert list(read_texts(source).texts) == ["fine", "so dull"]


def test_columns_are_named_by_number():
    frame = pd.DataFrame([["a", "b", 1]])
    assert list(read_texts(frame, ReadOptions(text_column=1, label_column=2)).texts) == ["b"]


def test_objects_come_through_and_count_in_the_digest():
    def table(colour, last):
        return {"image": [Image.new("L", (4, 4), colour)], "array": [np.r_[np.zeros(5000), last]]}

    data = table(0, 0)
    (row,) = open_table(pd.DataFrame(data)).rows()
    assert row["image"] is data["image"][0] and row["array"] is data["array"][0]
    assert len({content_digest(table(*values)) for values in [(0, 0), (0, 0), (1, 0), (0, 1)]}) == 3


def test_the_corpus_cache_follows_the_content():
    frame = pd.DataFrame({"text": ["one", "two"]})
    first = prepare_corpus(frame)
    assert prepare_corpus(frame.copy()).path == first.path
    frame.loc[1, "text"] = "six"
    assert list(prepare_corpus(frame).documents()) == [b"one", b"six"] and first.path.exists()


def test_token_lists_reach_their_own_encoder():
    data = {"text": [["new york", "is"], np.array(["big"])]}
    corpus = prepare_corpus(data, encode_tokens=lambda tokens: "|".join(tokens).encode())
    assert list(corpus.documents()) == [b"new york|is", b"big"]


def test_a_dataset_dict_stands_for_its_splits():
    sets = datasets.DatasetDict(train=KINDS["dataset"](), validation=KINDS["dataset"]())
    assert split_folders(sets) == {"train": sets["train"], "val": sets["validation"]}
    with pytest.raises(UserError, match="splits"):
        open_table(sets)


def test_a_datasets_transform_runs():
    data = datasets.Dataset.from_dict({"text": ["a"]}).with_transform(lambda rows: {"text": ["b"]})
    assert as_texts(data) == ["b"]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("good", ["good"]),
        ({"text": "good", "id": 3}, ["good"]),
        (pd.Series(["a", pd.NA], index=[5, 2], dtype="string"), ["a", ""]),
        (iter([{"text": "a"}, {"text": float("nan")}]), ["a", ""]),
        (np.array([["a", "b"]]), [("a", "b")]),
        ({"premise": ["a"], "hypothesis": [None]}, [("a", "")]),
        (pd.DataFrame(), []),
        ([], []),
    ],
)
def test_a_predictors_input_becomes_texts(data, expected):
    assert as_texts(data, pairs=None) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (["Was it good?", "No."], "from_texts"),
        ([["good", "film"]], "from_texts"),
        (pd.Series(["good"]), "from_texts"),
        ({"text": ["a"], "label": [1, 2]}, "'label' has 2"),
        ({"first": "good"}, "a list for each column"),
        ([{"text": "a"}, "b"], "row 2"),
    ],
)
def test_what_is_no_table_is_refused(source, message):
    with pytest.raises(UserError, match=message):
        read_texts(source)


def test_the_walker_stops_at_an_index_and_at_a_link_back_up(tmp_path):
    for name in ["p10", "p2", ".hidden", "a/gt.txt", "a/b/x.png", "c/y.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "c/up").symlink_to(tmp_path)
    found = [path.removeprefix(f"{tmp_path}/") for path in walk(str(tmp_path), ["gt.txt"])]
    assert found == ["p2", "p10", "a/gt.txt", "c/y.png"]


def test_many_texts_still_act_as_a_list():
    given = [f"né {number}" for number in range(10_001)]
    texts = read_texts({"text": given}, labels=False).texts
    assert list(texts) == given and texts[5:8] == given[5:8] and texts[np.int64(-1)] == given[-1]


def test_a_list_of_class_numbers_comes_by_name():
    features = datasets.Features(
        text=datasets.Value("string"), labels=datasets.Sequence(datasets.ClassLabel(names=["joy", "fear"]))
    )
    data = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "labels": [[0, 1], [1], []]}, features)
    assert read_texts(data).labels == [('["joy", "fear"]',), ("fear",), ("[]",)]


@pytest.mark.skipif(not hasattr(datasets, "Json"), reason="this release of datasets has no Json feature")
def test_features_are_decoded_as_datasets_decodes_them(tmp_path):
    label, note = datasets.ClassLabel(names=["neg", "pos"]), datasets.Json()
    features = datasets.Features(text=note, label=label, more={"tags": [label], "notes": [note]})
    rows = [
        {"text": 'A "café"\nhere', "label": 1, "more": {"tags": [0, 1], "notes": [{"a": [1]}]}},
        {"text": "Dull", "label": -1, "more": {"tags": [], "notes": []}},
    ]
    data = datasets.Dataset.from_list(rows, features)
    data.to_parquet(tmp_path / "a.parquet")
    assert data.to_dict()["label"] == [1, -1] and list(data) == rows
    rows[0]["label"], rows[0]["more"]["tags"], rows[1]["label"] = "pos", ["neg", "pos"], None
    for source in (data, data.with_transform(dict), data.data.table, tmp_path / "a.parquet"):
        assert list(open_table(source).rows()) == rows
    assert read_texts(tmp_path / "a.parquet").class_names == ["neg", "pos"]

import json
import logging

import pytest

from lightning_lm.errors import UserError
from lightning_lm.io.tables.columns import Columns, choose_columns
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.io.texts import read_texts, split_folders

A, B = "A man is playing a flute.", "Somebody plays some music."
EMOTIONS = ["anger", "disgust", "fear", "joy", "neutral", "sadness", "surprise"]


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content, encoding="utf-8")
        return [tmp_path / name for name in files]

    return write


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (f"ID,Review Text,SENTIMENT\n1,{A},pos\n", {}, ("Review Text", None, ["SENTIMENT"])),
        (f"Nr_id,Titel,Meinung,Note\n1,Sehr gut,{A},1\n2,Na ja,{B},4\n", {}, ("Meinung", None, ["Note"])),
        (f"text,id,joy,fear\n{A},1,0,1\n{B},0,0,0\n", {}, ("text", None, ["joy", "fear"])),
        (f"text,joy,fear\n{A},0,1\n", {"label_column": "[Fear, joy]"}, ("text", None, ["fear", "joy"])),
        (f"text,label,score\n{A},1,0.9\n", {}, ("text", None, ["label"])),
        (f"x,z,label\n{A},{B},1\n", {"text_column": "Z", "pair_column": "x"}, ("z", "x", ["label"])),
        (f"{A},{B},3.5\n{B},{A},1.0\n", {}, ("column_1", "column_2", ["column_3"])),
        (
            f"index,genre,sentence1_parse,sentence1,sentence2,label1,gold_label\n0,a,( {A} ),{A},{B},n,n\n",
            {},
            ("sentence1", "sentence2", ["gold_label"]),
        ),
    ],
)
def test_columns_are_found_and_reported(write, caplog, content, options, expected):
    table = open_table(write({"a.csv": content}), options := ReadOptions(**options))
    with caplog.at_level(logging.INFO):
        assert choose_columns(table, options, labels=True, pairs=None) == Columns(*expected)
    assert len(caplog.messages) == 1
    assert f"text in '{expected[0]}'" in caplog.text


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (f"pros,cons,label\n{A},{B},1\n", {}, "'pros'.*'cons'.*data.text_column"),
        (f"sentence1,sentence2,label\n{A},{B},1\n", {}, "data.text_column"),
        (f"text,text,label\n{A},{B},1\n", {}, "data.text_column"),
        (f"text,rating,category\n{A},5,books\n", {}, "data.label_column"),
        (f"text,label\n{A},1\n", {"label_column": "lable"}, "data.label_column.*Did you mean 'label'"),
        (f"text,label\n{A},1\n", {"pair_column": "text"}, "one text a row"),
        (f"id,text\n1,{A}\n", {}, "no label column"),
        ('{"text": ["a", "b"], "label": 1}', {}, "holds lists"),
        ("review,label\n", {}, "no rows"),
        ("", {}, "empty"),
    ],
)
def test_unclear_columns_are_refused(write, content, options, message):
    with pytest.raises(UserError, match=message):
        read_texts(write({"a.csv": content}), ReadOptions(**options))


def test_each_file_has_its_own_format_and_columns(write, caplog):
    files = write(
        {
            "a.csv": "label,sentence\n-1,Café\n,\n1,\n",
            "b.jsonl": '{"review": "half \\ud83d", "stars": 5.0}\n{"review": 7}\n',
            "c.txt": "No label\n",
        }
    )
    texts = read_texts(files)
    assert list(texts.texts) == ["Café", "", "half \ufffd", "7", "No label"]
    assert texts.labels == [("-1",), ("1",), ("5.0",), ("",), ("",)]
    assert (texts.texts[-1], texts.texts[:1], texts.pairs) == ("No label", ["Café"], None)
    assert "a.csv, line 4 has no text" in caplog.text
    with pytest.raises(UserError, match="same names"):
        choose_columns(open_table(files), labels=False)


def test_label_columns_line_up_across_files(write):
    files = write(
        {"a.csv": "text,joy,fear\na,1,0\n", "b.csv": "text,Fear,joy\nb,1,0\n", "c.csv": "text,y\nc,1\n"}
    )
    assert read_texts(files[:2]).labels == [("1", "0"), ("0", "1")]
    with pytest.raises(UserError, match="same columns"):
        read_texts(files)


def test_the_imdb_folder(write, tmp_path):
    strays = ["README", "imdbEr.txt", "train/urls_pos.txt", "train/labeledBow.feat", "train/pos/.DS_Store"]
    reviews = {
        "train/neg/0_1.txt": "Bad,\t1\nreally\n",
        "train/pos/0_9.txt": "Good",
        "train/unsup/0_0.txt": "Hm",
    }
    write(dict.fromkeys([*strays, "test/neg/0_2.txt", "test/pos/0_8.txt"], "other") | reviews)
    assert split_folders(tmp_path) == {"train": f"{tmp_path}/train", "test": f"{tmp_path}/test"}
    assert split_folders(tmp_path / "train") == {}
    texts = read_texts(tmp_path / "train")
    assert list(texts.texts) == ["Bad,\t1\nreally", "Good", "Hm"]
    assert texts.labels == [("neg",), ("pos",), ("",)]
    with pytest.raises(UserError, match="must not mix"):
        read_texts(tmp_path)


def test_splits_of_glue_and_of_shards(write, tmp_path):
    names = ["train.tsv", "dev_matched.tsv", "dev_mismatched.tsv", "test_matched.tsv", "README.txt"]
    write({f"mnli/{name}": "" for name in names})
    found = split_folders(tmp_path / "mnli")
    assert found == {"train": f"{tmp_path}/mnli/train.tsv"} | {
        split: f"{tmp_path}/mnli/{name}_matched.tsv" for split, name in [("val", "dev"), ("test", "test")]
    }
    write({f"set/{name}.txt": name for name in ["train-00-of-2", "train-01-of-2", "validation-00-of-1"]})
    train = read_texts(split_folders(tmp_path / "set")["train"], labels=False)
    assert list(train.texts) == ["train-00-of-2", "train-01-of-2"]


def test_a_hub_set_gives_class_names(tmp_path, write, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    features = [{"name": "text", "dtype": "string"}]
    features.append({"name": "label", "dtype": {"class_label": {"names": ["neg", "pos"]}}})
    write(
        {
            "set/README.md": f"---\ndataset_info: {json.dumps({'features': features})}\n---\n",
            "set/train.jsonl": '{"text": "a", "label": 1}\n{"text": "b", "label": -1}\n',
            "set/test.jsonl": '{"text": "c", "label": 0}\n',
        }
    )
    assert read_texts(f"hf:{tmp_path}/set").labels == [("pos",), ("",)]
    assert list(read_texts(f"hf:{tmp_path}/set:test").texts) == ["c"]
    with pytest.raises(UserError, match=r"Cannot load.*tset"):
        read_texts(f"hf:{tmp_path}/set:tset")


def test_the_reported_inputs(shared):
    folder = shared / "inputs/text"
    for name, expected in json.loads((folder / "expected.json").read_bytes()).items():
        if "error_names" in expected:
            with pytest.raises(UserError, match=f"line {expected['error_names']}"):
                read_texts(folder / name)
        else:
            texts = read_texts(folder / name)
            assert list(texts.texts) == expected["texts"]
            assert [label for (label,) in texts.labels] == expected["labels"]


@pytest.mark.parametrize(
    ("name", "count", "columns"),
    [
        ("sst/train.csv", 6920, ("sentence", None, ["label"])),
        ("stsb/train.tsv", 5749, ("sentence1", "sentence2", ["score"])),
        ("stsb/dev.tsv", 1500, ("sentence1", "sentence2", ["score"])),
        ("stsb/original/sts-test.tsv", 1379, ("column_6", "column_7", [])),
        ("goemotions/val.csv", 5426, ("text", None, EMOTIONS)),
        ("imdb/test.jsonl.gz", 25000, ("text", None, ["label"])),
    ],
)
def test_public_data_needs_no_options(shared, name, count, columns):
    texts = read_texts(shared / "data" / name, labels=bool(columns[2]), pairs=None)
    assert (len(texts), texts.columns) == (count, Columns(*columns))

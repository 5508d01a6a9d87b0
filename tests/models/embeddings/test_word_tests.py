import json
import random

import pytest

from lightning_lm import UserError
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.models.embeddings.word_tests import read_word_tests

PAIRS = [("text", "label", 7.5), ("tiger", "null", 2.0), ("book", "paper", 0.25)]
ANALOGIES = [("text", "texts", "book", "books"), ("man", "men", "cat", "cats")]


def lines(form, rows=PAIRS):
    return "".join(form.format(*row, n=n) + "\n" for n, row in enumerate(rows))


def read(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content, "utf-8")
    (test,) = read_word_tests(tmp_path / name, options=ReadOptions(**options))
    return test


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "# A set, with a note\n# Word 1\tWord 2\tMean\n" + lines("{}\t{}\t{}\n# more")),
        ("a.txt", lines("{}  {} {} ")),
        ("a.txt", "first second human\n" + lines("{} {} {}")),
        ("a", lines('"{}"\t"{}"\t"{}"')),
        ("a.csv", lines("{},{},{}")),
        ("a.csv", "Wort 1;Wort 2;Note\n" + lines("{};{};{}").replace(".", ",")),
        ("a.csv", ",word1,word2,similarity\n" + lines("{n},{},{},{}")),
        ("a.txt", "word1\tword2\tPOS\tSimLex999\tconc(w1)\tSimAssoc333\n" + lines("{}\t{}\tN\t{}\t1.{n}\t1")),
        ("a.txt", lines("{}\t{}\t{}\t7\t{n}\t3")),
        ("a.jsonl", "".join(json.dumps({"score": r, "w1": a, "w2": b}) + "\n" for a, b, r in PAIRS)),
    ],
)
def test_pairs(tmp_path, name, content):
    test = read(tmp_path, name, content)
    assert (test.kind, test.rows) == ("word_pairs", PAIRS)


@pytest.mark.parametrize(
    ("header", "form"),
    [
        (": plurals\n", "{} {} {} {}"),
        ("", "{},{},{},{}"),
        ("a,b,c,d\n", "{},{},{},{}"),
        (",type,word1,word2,word3,target\n", "{n},plurals,{},{},{},{}"),
    ],
)
def test_analogies(tmp_path, header, form):
    test = read(tmp_path, "a.csv", header + lines(form, ANALOGIES))
    assert (test.kind, test.rows) == ("analogies", ANALOGIES)


@pytest.mark.parametrize("header", ["", "word1,word2,score\n"])
def test_a_row_with_no_rating_is_counted(tmp_path, caplog, header):
    test = read(tmp_path, "a.csv", header + "tiger,cat,n/a\n" + lines("{},{},{}"))
    assert (test.rows, test.unrated) == (PAIRS, 1)
    assert f"line {1 + bool(header)} has no rating" in caplog.text


def test_what_is_unclear_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 4: the rating 'high'"):
        read(tmp_path, "a.csv", lines("{},{},{}") + "a,b,high\n")
    with pytest.raises(UserError, match=r"data.label_column"):
        read(tmp_path, "a.csv", lines("{},{},0.{n},{}"))
    assert read(tmp_path, "a.csv", lines("{},{},0.{n},{}"), label_column="column_4").rows == PAIRS
    assert read(tmp_path, "a.csv", lines("{},{},{},0.{n}"), format="word_pairs").rows == PAIRS


def test_a_title_above_the_header(tmp_path):
    top = "My ratings\n\nWort 1;Wort 2;Note\n"
    assert read(tmp_path, "a.csv", top + lines("{};{};{}", PAIRS[::-1])).rows == PAIRS[::-1]
    # A known limit: there the first pair, "text" and "label", looks more like the header.
    with pytest.raises(UserError, match="line 3"):
        read(tmp_path, "a.csv", top + lines("{};{};{}"))


def test_pairs_in_memory():
    columns = dict(zip(("first", "second", "human"), zip(*PAIRS, strict=True), strict=True))
    assert read_word_tests(columns)[0].rows == PAIRS


def test_a_damaged_test_is_read_or_refused(tmp_path):
    scws = lines("{n}\t{0}\tn\t{1}\tn\ta <b>{0}</b>\t<b>{1}</b> b\t{2}\t0")
    whole = ["w1,w2,score\n" + lines("{},{},{}"), lines("{} {} {} {}", ANALOGIES), scws]
    generator, outcomes = random.Random(0), set()
    for _ in range(300):
        pieces = list(generator.choice(whole))
        pieces[generator.randrange(len(pieces))] = generator.choice([*'\t ,;"\n#1', "", "1e999"])
        try:
            test = read(tmp_path, "a.txt", "".join(pieces))
            assert {len(row) for row in test.rows} == {4 if test.kind == "analogies" else 3}
            outcomes.add("read")
        except UserError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_the_public_sets(shared):
    tests = read_word_tests([shared / "data/wordeval", shared / "inputs/exports/pairs_bad_line2.csv"])
    assert {test.name: (len(test.rows), test.unrated) for test in tests} == {
        "questions-words.txt": (19544, 0),
        "simlex999.txt": (999, 0),
        "wordsim353.tsv": (353, 0),
        "scws/ratings.txt": (2003, 0),
        "pairs_bad_line2.csv": (5, 1),
    }

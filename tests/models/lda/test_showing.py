import csv
import json
import shutil

import numpy as np
import pytest

import lightning_lm
from lightning_lm import UserError
from lightning_lm.io.tables.reader import open_table
from lightning_lm.models.lda.groups import read_groups
from lightning_lm.models.lda.topic_table import read_names


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def groups(values, period=None, date_format=None):
    return read_groups(open_table({"when": values}), "when", period, date_format)


@pytest.mark.parametrize("relevance", [0, 0.4, 1])
def test_words_are_ranked_by_the_formula(news, news_run, relevance):
    model = lightning_lm.load(news_run)
    counts, beta = model.network.counts.get().to_dense(), model.network.beta
    phi = (counts + beta) / (counts.sum(0) + beta * len(counts))
    documents = [set(model.words_of(json.loads(line)["text"])) for line in news.read_text().splitlines()]
    held = np.array([sum(word in document for document in documents) for word in model.words])
    burstiness = np.maximum(120 * (1 - np.exp(-counts.sum(1) / 120)) / held, 1)
    background = (counts.sum(1) + 100) * burstiness**2
    scores = relevance * np.log(phi) + (1 - relevance) * np.log(phi / background[:, None])
    for topic in model.topics(relevance=relevance):
        ids, own = [model.words.index(word) for word in topic.words], scores[:, topic.number]
        assert own[ids] == pytest.approx(np.sort(own)[::-1][:10])
        assert list(topic.words.values()) == pytest.approx(phi[ids, topic.number])


def test_a_released_model_still_ranks_by_probability():
    model = lightning_lm.load("lda-wiki")
    assert model.topics(count=3) == model.topics(count=3, relevance=1) != model.topics(count=3, relevance=0.5)


@pytest.mark.parametrize(
    ("values", "options", "labels", "rows"),
    [
        (["b10", "b9", None, "b9"], {}, ["b9", "b10", "(empty)"], [1, 0, 2, 0]),
        ([2021, 2019], {}, ["2019", "2020", "2021"], [2, 0]),
        (
            ["2024-03-02 10:00", "2024-02-29T23:00:00Z"],
            {},
            ["2024-02-29", "2024-03-01", "2024-03-02"],
            [2, 0],
        ),
        (["2023-12", "2024-01"], {}, ["2023-12", "2024-01"], [0, 1]),
        (["31/01/2024", "01/04/2024"], {"period": "quarter"}, ["2024-Q1", "2024-Q2"], [0, 1]),
        (["01/02/2024"], {"date_format": "%m/%d/%Y"}, ["2024-01-02"], [0]),
        (["Wed Oct 10 20:19:24 +0000 2018"], {"period": "week"}, ["2018-W41"], [0]),
        ([86_400], {"date_format": "unix"}, ["1970-01-02"], [0]),
    ],
)
def test_groups_and_periods(values, options, labels, rows):
    found = groups(values, **options)
    assert (found.labels, found.of_rows) == (labels, rows)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/04/2024"], "two ways"),
        (["2024-01-02", "2024-01-03", "soon"], "row 3: cannot read 'soon'"),
        (list(range(1001)), "1,001 groups"),
        ([None, " "], "is empty"),
    ],
)
def test_unclear_columns_are_refused(values, message):
    with pytest.raises(UserError, match=message):
        groups(values)


def test_the_table_has_each_groups_mean_mixture(cli, news, news_run, tmp_path):
    common = [f"checkpoint={news_run.folder}", f"input={news}", "by=day", "period=month"]
    cli("export", *common, "format=table", f"output={tmp_path}/topics.csv")
    model, rows = lightning_lm.load(news_run), list(map(json.loads, news.read_text().splitlines()))
    march = model.embed([row["text"] for row in rows if "-03-" in (row["day"] or "")]).mean(0)
    for row, topic in zip(rows_of(tmp_path / "topics.csv"), model.topics(), strict=True):
        assert row["words"].split(", ") == list(topic.words) and row["example"].startswith("Acme: the ")
        assert float(row["day: 2024-03"]) == pytest.approx(march[topic.number]) and row["day: 2024-02"] == ""
    cli("explain", *common, f"output={tmp_path}/groups.png")
    assert (tmp_path / "groups.png").read_bytes().startswith(b"\x89PNG")
    assert "Did you mean 'desk'" in cli("explain", *common[:2], "by=dsk", "output=x.html", expect=2).err


def test_names_stand_for_topics(cli, news_run, tmp_path):
    model = lightning_lm.load(news_run)
    sport = model.predict("sport1")[0].prediction
    names = f"names={{{sport}:Sport}}"
    cli("export", f"checkpoint={news_run.folder}", "format=table", names, f"output={tmp_path}/topics.xlsx")
    first, second = model.predict(["sport1", "money1"], names=tmp_path / "topics.xlsx")
    assert (first.prediction, second.prediction) == ("Sport", str(1 - sport))
    assert list(first.probabilities) == ["Sport", str(1 - sport)]
    for wrong, message in (({2: "a"}, "no topic '2'"), ({0: "a", 1: "a"}, "Two"), ({0: "1"}, "Two")):
        with pytest.raises(UserError, match=message):
            read_names(wrong, 2)


def test_a_sweep_compares_coherence_and_perplexity(cli, news, tmp_path):
    settings = [f"data.train={news}", "trainer.max_epochs=30", f"output_dir={tmp_path}/sweep"]
    outcome = cli("train", "--multirun", "recipe=lda", "model.num_topics=1,2", *settings)
    (header,) = (line for line in outcome.err.splitlines() if "val_perplexity" in line and "seconds" in line)
    one, two = outcome.rows
    assert "train_npmi" in header and two["val_documents"] == 12
    assert two["val_perplexity"] < one["val_perplexity"] and two["train_npmi"] > one["train_npmi"]


def test_the_page_in_a_browser(news, news_run, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)):
        pytest.skip("needs Chromium")
    model, name = lightning_lm.load(news_run), '</script></textarea><img src=x>, "é"'
    money = model.predict("money1")[0].prediction
    model.explain(tmp_path / "page.html", input=news, by="desk", names={money: name})
    with playwright.sync_playwright() as driver:
        page, events = driver.chromium.launch(executable_path=program).new_page(offline=True), []
        page.on("pageerror", lambda error: events.append(error))
        page.on("request", lambda request: events.append(request.url))
        page.goto(address := (tmp_path / "page.html").as_uri())
        rows = page.locator("tr:visible")
        for relevance in ("0", "1"):
            page.fill("#relevance", relevance)
            expected = [list(topic.words) for topic in model.topics(relevance=float(relevance))]
            assert [text.split() for text in rows.locator(".words").all_inner_texts()] == expected
        for desk, group in (("sport", "<i>sport (60)"), ("money", "<i>money (60)")):
            page.select_option("#group", label=group)
            assert desk in rows.first.locator(".words").inner_text()
        page.fill("#search", "New York")
        assert rows.count() == 1 and rows.locator(".found").all_inner_texts() == ["new_york"]
        rows.locator("textarea").fill("Sport")
        with page.expect_download() as download:
            page.click("#save")
        assert read_names(download.value.path(), 2) == {money: name, 1 - money: "Sport"}
        assert events == [address] and page.locator("img, i").count() == 0

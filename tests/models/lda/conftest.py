import json

import numpy as np
import pytest

import lightning_lm


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """Documents that each mix two of four topics. A word's first letter is its topic; "a" is commonest."""
    random = np.random.default_rng(0)
    path = tmp_path_factory.mktemp("planted") / "documents.txt"
    lines = []
    for _ in range(200):
        topics = random.choice(list("abcd"), 2, replace=False, p=[0.55, 0.15, 0.15, 0.15])
        lines.append(" ".join(f"{t}{random.integers(12)}" for t in random.choice(topics, 40, p=[0.8, 0.2])))
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="session")
def topic_run(planted, tmp_path_factory):
    """The best of three chains, since about one in ten merges two topics."""
    settings = ["model.num_topics=4", "trainer.max_epochs=60", f"data.train={planted}"]
    folder = tmp_path_factory.mktemp("lda")
    runs = [lightning_lm.train("lda", [*settings, f"seed={n}", f"output_dir={folder}/{n}"]) for n in range(3)]
    return max(runs, key=lambda run: run.metrics["train_log_likelihood_per_token"])


@pytest.fixture(scope="session")
def news(tmp_path_factory):
    """Marked-up rows on sport, from January, and on money, from March. Every seventh has no date."""
    random, rows = np.random.default_rng(0), []
    for number in range(120):
        desk, month = [("sport", 1), ("money", 3)][number % 2]
        words = [f"{desk}{int(60 * draw**2)}" for draw in random.random(75)]
        words += [f"both{word}" for word in random.choice(12, 3)]
        text = f"Acme: the {' '.join(words)}<br />and we don't &amp; it is as of 1999 https://x.org"
        text += " New York" * (number % 6 == 0)
        day = f"2024-{month:02}-{number % 28 + 1:02}T23:30:00-05:00" if number % 7 else None
        rows.append({"text": text, "desk": f"<i>{desk}", "day": day})
    path = tmp_path_factory.mktemp("news") / "news.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="session")
def news_run(news, tmp_path_factory):
    settings = ["model.num_topics=2", "trainer.max_epochs=30", f"data.train={news}"]
    return lightning_lm.train("lda", [*settings, f"output_dir={tmp_path_factory.mktemp('news_run')}"])

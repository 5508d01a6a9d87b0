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

import numpy as np
import pytest

import lightning_lm


@pytest.fixture(scope="session")
def themes(tmp_path_factory):
    """Each line is of one theme, which its words' first letter tells. "both" belongs to two."""
    random = np.random.default_rng(0)
    words = {theme: [f"{theme}{n}" for n in range(10)] + ["both"] * (theme in "ab") for theme in "abcd"}
    path = tmp_path_factory.mktemp("themes") / "themes.txt"
    path.write_text(
        "\n".join(" ".join(random.choice(words[t], 12)) for t in random.choice(list("abcd"), 2000))
    )
    return path


@pytest.fixture(scope="session")
def small(themes):
    return [f"data.train={themes}", "model.embedding_size=21", "model.subsample=0", "trainer.max_epochs=3"]


@pytest.fixture(scope="session")
def vector_run(small, tmp_path_factory):
    return lightning_lm.train("word2vec", [*small, f"output_dir={tmp_path_factory.mktemp('vectors')}"])


@pytest.fixture(scope="session")
def sense_run(small, tmp_path_factory):
    settings = ["model.senses=2", "model.top_words=0", "model.sense_words=[Both]"]
    return lightning_lm.train(
        "multisense", [*small, *settings, f"output_dir={tmp_path_factory.mktemp('senses')}"]
    )

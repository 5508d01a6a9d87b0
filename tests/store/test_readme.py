"""The README.md of a model folder, as the Hub's own library reads it."""

from dataclasses import replace

import pytest

import lightning_lm
from lightning_lm.store.folder import write_folder
from lightning_lm.store.loader import open_model

hub = pytest.importorskip("huggingface_hub")


def test_it_has_the_cards_scores_licence_and_credit(tmp_path):
    model = open_model("xlnet-small-imdb")
    write_folder(tmp_path / "ours", model)
    lightning_lm.load("xlnet-small-imdb").export("huggingface", tmp_path / "theirs")
    for folder, library in (("ours", "lightning-lm"), ("theirs", "transformers")):
        page = hub.ModelCard.load(tmp_path / folder / "README.md")
        assert (page.data.license, page.data.library_name) == ("apache-2.0", library)
        scores = {(each.dataset_name, each.metric_type): each.metric_value for each in page.data.eval_results}
        assert scores[model.card.scores[0]["data"], "accuracy"] == model.card.scores[0]["accuracy"]
        assert "Maas" in page.text and "the data has its own terms" in page.text


def test_an_export_states_the_thresholds_that_transformers_does_not_apply(tmp_path):
    lightning_lm.load("xlnet-small-imdb", thresholds=[0.25]).export("huggingface", tmp_path)
    assert "where its probability is above 0.25." in (tmp_path / "README.md").read_text("utf-8")


def test_users_text_stays_text_and_their_edits_stay(tmp_path):
    model, readme = open_model("mlstm-sentiment"), tmp_path / "README.md"
    write_folder(tmp_path, model)
    model.card = replace(model.card, description="<script>x</script>\n---\n[a](b)", license="Ours alone")
    write_folder(tmp_path, model)
    page = hub.ModelCard.load(readme)
    assert page.data.license == "other" and r"&lt;script&gt;x&lt;/script&gt; --- \[a\](b)" in page.text
    for edited in (readme.read_text("utf-8").replace("## Use", "## Mine"), "My own page.\n"):
        readme.write_text(edited, "utf-8")
        write_folder(tmp_path, model)
        assert readme.read_text("utf-8") == edited

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lightning_lm.models.scene_text.search import Search, make_lexicon


def frames(characters, *choices):
    """A frame for each dict of probabilities, and a blank after it."""
    rows = np.zeros((2 * len(choices), len(characters) + 1))
    for row, choice in zip(rows[::2], choices, strict=True):
        for character, p in (choice if isinstance(choice, dict) else {choice: 1}).items():
            row[1 + characters.index(character)] = p
    rows[:, 0] = 1 - rows.sum(1)
    return rows


@pytest.mark.parametrize("seed", range(12))
def test_the_reading_is_the_likeliest_text_by_torchs_ctc_loss(seed):
    logits = 1.5 * torch.randn(4, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    chances = {}
    for label in (each for n in range(5) for each in itertools.product((1, 2), repeat=n)):
        loss = F.ctc_loss(
            logits.log_softmax(1), torch.tensor(label).long(), [4], [len(label)], reduction="sum"
        )
        chances["".join(" ab"[n] for n in label)] = loss.neg().exp().item()
    reading = Search("ab", None)(logits.softmax(1).numpy())
    assert reading.prediction == max(chances, key=chances.get)
    if reading.prediction:
        assert reading.confidence == pytest.approx(chances[reading.prediction], abs=0.01)
        assert min(reading.character_confidences) >= reading.confidence - 1e-9


def test_the_doubt_falls_on_one_character_and_does_not_grow_with_the_line():
    word = ["a", {"b": 0.8, "c": 0.2}, "c"]
    reading = Search("abc ", None)(frames("abc ", *([*word, " "] * 20), *word))
    assert reading.prediction == " ".join(["abc"] * 21)
    assert reading.confidence == pytest.approx(0.8)
    assert reading.character_confidences == pytest.approx(([1, 0.8, 1, 1] * 21)[:-1])


def test_a_lexicon_settles_doubts_and_overrules_nothing_sure(tmp_path):
    (tmp_path / "words.txt").write_text("Bakery, too. Bakery!\n")
    lexicon = make_lexicon(tmp_path / "words.txt")
    assert lexicon == b"bakery\t2\ntoo\t1\n"
    letters = "bakeryotl10"
    search = Search(letters, lexicon)
    doubtful = frames(letters, "b", {"o": 0.6, "a": 0.4}, *"kery")
    assert (Search(letters, None)(doubtful).prediction, search(doubtful).prediction) == ("bokery", "bakery")
    assert search(frames(letters, *"bokery")).prediction == "bokery"
    assert search(frames(letters, {"1": 0.6, "l": 0.4}, *"00")).prediction == "100"


def test_two_classes_of_one_character_add_up():
    reading = Search("aba", None)(np.array([[0, 0.3, 0.4, 0.3]]))
    assert (reading.prediction, reading.confidence) == ("a", pytest.approx(0.6))


@pytest.mark.parametrize("code", ["B0LTS", "5ALE", "1OO", "$5.00"])
def test_a_lexicon_does_not_bend_what_the_network_takes_for_a_code(code):
    letters, twins = "BOLTSAE015$.", {"0": "O", "5": "S", "1": "L"}
    doubtful = frames(letters, *({c: 0.7, twins[c]: 0.3} if c in twins else c for c in code))
    assert Search(letters, b"bolts\t9\nsale\t9\nloo\t9\nsoo\t9\n")(doubtful).prediction == code


@pytest.mark.parametrize(("chance", "expected"), [(0.3, "mail.example"), (0.7, "mail. example")])
def test_a_lexicon_does_not_decide_on_a_space_beside_a_sign(chance, expected):
    doubtful = frames("mailexp. ", *"mail.", {" ": chance}, *"example")
    assert Search("mailexp. ", b"mail\t9\nexample\t9\n")(doubtful).prediction == expected


@pytest.mark.parametrize(
    ("lexicon", "chance", "expected"),
    [(b"tea\t1\n", 0.8, "North"), (b"tea\t1\n", 0.98, "Norťh"), ("ťuk\t1\n".encode(), 0.6, "Norťh")],
)
def test_an_accent_that_the_lexicon_never_uses_must_be_seen_clearly(lexicon, chance, expected):
    reading = Search("Norťth", lexicon)(frames("Norťth", *"Nor", {"ť": chance, "t": 1 - chance}, "h"))
    assert reading.prediction == expected and reading.confidence > 0.5

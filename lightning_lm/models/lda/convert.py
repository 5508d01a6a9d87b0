"""Reading the folder of a model that LightLDA trained."""

import re
from array import array

import numpy as np

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.decoding import MAX_LINE, TextFile
from lightning_lm.io.streams import Input
from lightning_lm.models.lda.network import TopicNetwork
from lightning_lm.models.lda.settings import TopicSettings
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.foreign import Foreign
from lightning_lm.tasks.words.vocabulary import Vocabulary
from lightning_lm.tasks.words.word_lists import read_word_list


def convert(
    source: Foreign,
    *,
    vocabulary: str | None = None,
    num_topics: int | None = None,
    alpha: float = 0.1,
    beta: float = 0.01,
) -> StoredModel | None:
    """The files hold only counts. `vocabulary` is the dictionary; by default, the folder's `*.dict`."""
    tables = [name for name in source.names if re.fullmatch(r"server_\d+_table_0\.model", name)]
    if not tables:
        return None
    found = [storage.join(source.location, name) for name in source.names if name.endswith(".dict")]
    if vocabulary is None and len(found) != 1:
        raise UserError(f"Name the dictionary of {source.location}, as vocabulary=FILE.")
    words, entries = read_word_list(vocabulary or found[0], None), array("q")
    for path in (storage.join(source.location, name) for name in tables):
        for number, line in enumerate(TextFile(Input(path), None).lines(MAX_LINE), 1):
            if not re.fullmatch(r"\s*(\d{1,9}(\s+\d{1,9}:\d{1,9})*\s*)?", line, re.ASCII):
                raise UserError(f"{path}, line {number}: expected a word's id, then topic:count pairs.")
            word, *pairs = line.split() or ["0"]
            if int(word) >= len(words):
                raise UserError(f"{path}, line {number}: the dictionary has no word {word}.")
            entries.extend(int(part) for pair in pairs for part in (word, *pair.split(":")))
    if not entries:
        raise UserError(f"{source.location} holds no counts.")
    ids, topics, counts = np.array(entries).reshape(-1, 3).T
    known = Vocabulary(words, np.bincount(ids, counts, len(words)))
    settings = TopicSettings(
        num_topics=num_topics or int(topics.max()) + 1,
        alpha=alpha,
        beta=beta,
        vocabulary=known.to_bytes(),
        lowercase=all(word == word.lower() for word in words),
    )
    network = TopicNetwork(settings, known)
    network.counts.add(ids, counts, topics)
    network.totals.add(np.zeros_like(topics), counts, topics)
    card = Card("lda", settings.card_arguments(), task="topic model")
    return StoredModel.of_network(card, network.state_dict())

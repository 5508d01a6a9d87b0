"""Gated convolutions over word vectors, beside an mLSTM. A sign is a word too.

B texts have at most W words each, and N in all.
"""

from collections import Counter
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.core.transfers import upload
from lightning_lm.models.mlstm.words import BASE, PRIME

VECTOR_SIZE, WIDTH = 80, 128
#: A layer reads each word with those so far before and after it.
DILATIONS = (1, 2, 4, 8)
#: For each place in a word. Bytes beyond the last share it.
PLACE_MULTIPLIERS = [pow(BASE, place + 2, PRIME) for place in range(24)]
#: Each byte in lower case, or 0 for white space.
FOLDED = [0] * 33 + list(bytes(range(33, 256)).lower())
#: 1 for an ASCII letter or digit, 2 for the first byte of any other character, and 0 for the rest.
KINDS = [0 if n <= 32 or 128 <= n < 192 else 1 if bytes([n]).isalnum() else 2 for n in range(256)]
#: Added to the sum of a text's weights, so that one whose words all weigh little has features near 0.
WEIGHT_FLOOR = 0.1
#: The words of a batch pass the layers in one row, so many at a time, which bounds memory.
WINDOW_WORDS = 8192


def word_keys(values: Tensor, lengths: Tensor) -> Tensor:
    """A hash [B, W] of each run of letters and digits, and of each other character. 0 is padding."""
    positions = torch.arange(values.shape[1], device=values.device)
    values = values.long() * (positions < lengths[:, None])
    folded, kinds, multipliers = (
        upload(torch.tensor(table), values.device) for table in (FOLDED, KINDS, PLACE_MULTIPLIERS)
    )
    kinds = kinds[values]
    starts = (kinds == 2) | ((kinds == 1) & (F.pad(kinds, (1, 0))[:, :-1] != 1))
    numbers = starts.cumsum(1)  # from 1
    zeros = values.new_zeros(len(values), int(numbers.max()) + 1)
    places = positions - zeros.scatter_add(1, numbers, positions * starts).gather(1, numbers)
    terms = folded[values] * multipliers[places.clamp(max=len(multipliers) - 1)]
    return zeros.scatter_add(1, numbers, terms) % PRIME


class WordNetwork(nn.Module):
    """Logits from a text's words. Row 0 of `vectors` is for unknown words, and row n for `keys[n - 1]`."""

    keys: Tensor

    def __init__(self, words: int, outputs: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(words, dtype=torch.int32))  # in rising order
        self.vectors, self.dropout = nn.Embedding(words + 1, VECTOR_SIZE), nn.Dropout(dropout)
        self.widen = nn.Linear(VECTOR_SIZE, WIDTH)
        self.norms: nn.ModuleList = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(len(DILATIONS) + 1))
        self.layers = nn.ModuleList(nn.Linear(3 * WIDTH, 2 * WIDTH) for _ in DILATIONS)
        self.weigh, self.hidden = nn.Linear(WIDTH, 1), nn.Linear(2 * WIDTH, WIDTH)
        self.output = nn.Linear(WIDTH, outputs)

    def choose_words(self, batches: Iterable[dict[str, Tensor]]) -> None:
        """Give the vectors to the commonest words of these texts."""
        counts: Counter[int] = Counter()
        for batch in batches:
            keys = word_keys(batch["bytes"], batch["lengths"])
            counts.update(keys[keys > 0].tolist())
        chosen = [key for key, _ in counts.most_common(len(self.keys))]
        self.keys.copy_(torch.tensor([0] * (len(self.keys) - len(chosen)) + sorted(chosen)))

    def rows(self, keys: Tensor) -> Tensor:
        rows = torch.searchsorted(self.keys, keys.int(), right=True)
        return rows * (self.keys[rows - 1] == keys)

    def states(self, rows: Tensor, texts: Tensor) -> Tensor:
        """Each word in its context [N, WIDTH], at least 0. `texts` [N] tells which text a word is of."""
        x = self.widen(self.dropout(self.vectors(rows)))
        for norm, layer, step in zip(self.norms, self.layers, DILATIONS, strict=False):
            normed, owners = norm(x), F.pad(texts, (step, step), value=-1)
            before = normed.roll(step, 0) * (owners[: len(x)] == texts)[:, None]
            after = normed.roll(-step, 0) * (owners[-len(x) :] == texts)[:, None]
            x = x + F.glu(layer(torch.cat([before, normed, after], 1)))
        return self.norms[-1](x).relu()

    def forward(self, values: Tensor, lengths: Tensor) -> Tensor:
        """[B, outputs], from a weighted mean of the words' states and from their maximum."""
        keys, reach = word_keys(values, lengths), sum(DILATIONS)
        texts, places = keys.nonzero().unbind(1)
        rows = self.rows(keys[texts, places])
        like = self.output.bias.new_zeros((), dtype=torch.promote_types(self.output.bias.dtype, torch.float))
        sums, largest, weights = (like.new_zeros(len(values), width) for width in (WIDTH, WIDTH, 1))
        for start in range(0, len(rows), WINDOW_WORDS):
            first, stop = max(0, start - reach), start + WINDOW_WORDS
            states = self.states(rows[first : stop + reach], texts[first : stop + reach])
            states, owners = states[start - first : stop - first], texts[start:stop]
            weight, states = self.weigh(states).to(like).sigmoid(), states.to(like)
            sums, weights = sums.index_add(0, owners, weight * states), weights.index_add(0, owners, weight)
            largest = largest.scatter_reduce(0, owners[:, None].expand_as(states), states, "amax")
        features = torch.cat([sums / (weights + WEIGHT_FLOOR), largest], 1).to(self.output.bias.dtype)
        return self.output(self.hidden(features).relu())

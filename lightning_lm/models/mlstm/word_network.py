"""Gated convolutions over word vectors, beside an mLSTM. B texts, T bytes, W words; a sign is a word too."""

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
#: The most words, over all texts, that pass the layers at once.
WINDOW_WORDS = 1 << 16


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

    def states(self, keys: Tensor) -> Tensor:
        """Each word in its context [B, W, WIDTH], at least 0, and 0 at the padding."""
        live, words = (keys > 0)[..., None], keys.shape[1]
        x = self.widen(self.dropout(self.vectors(self.rows(keys))))
        for norm, layer, step in zip(self.norms, self.layers, DILATIONS, strict=False):
            padded = F.pad(norm(x) * live, (0, 0, step, step))
            x = x + F.glu(layer(torch.cat([padded[:, n * step :][:, :words] for n in range(3)], 2)))
        return self.norms[-1](x).relu() * live

    def forward(self, values: Tensor, lengths: Tensor) -> Tensor:
        """[B, outputs], from a weighted mean of the words' states and from their maximum."""
        keys, reach, span = word_keys(values, lengths), sum(DILATIONS), max(256, WINDOW_WORDS // len(values))
        sums, weights, largest = [], [], []
        for start in range(0, keys.shape[1], span):
            before = min(start, reach)
            states = self.states(keys[:, start - before : start + span + reach])[:, before : before + span]
            weight = self.weigh(states).float().sigmoid() * (keys[:, start : start + span, None] > 0)
            sums.append((weight * states).sum(1))
            weights.append(weight.sum(1))
            largest.append(states.amax(1))
        mean = torch.stack(sums).sum(0) / (torch.stack(weights).sum(0) + WEIGHT_FLOOR)
        features = torch.cat([mean.to(states.dtype), torch.stack(largest).amax(0)], 1)
        return self.output(self.hidden(features).relu())

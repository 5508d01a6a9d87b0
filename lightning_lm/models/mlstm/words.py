"""A linear model of hashed words and word pairs, beside a small mLSTM that cannot hold so many words."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.core.transfers import upload

#: A word is known by at most its last so many bytes.
SPAN = 12
PRIME, BASE = 2**31 - 1, 48271
MULTIPLIERS = [pow(BASE, back + 2, PRIME) for back in range(SPAN)]
PAIR_MULTIPLIER = pow(BASE, 100, PRIME)
#: Each byte as part of a word, in lower case, or 0 if it ends one. Beyond ASCII, every byte is part of one.
LETTERS = [ord(chr(n).lower()) if chr(n).isalnum() else 0 for n in range(128)] + list(range(128, 256))
#: Added to a text's number of entries under the root, so that one word alone does not count for too much.
DAMPING = 16.0


class WordBag(nn.Module):
    """The sum of a text's entries in a table, over the root of their number. Untrained, it gives zeros."""

    def __init__(self, rows: int, outputs: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(rows, outputs))

    def entries(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each word of the padded texts [B, T], and each pair: its text, its row and its weight."""
        with_separator = torch.arange(values.shape[1] + 1, device=values.device) <= lengths[:, None]
        hashes = _word_hashes(F.pad(values, (0, 1))[with_separator])
        ends = (hashes > 0) & (hashes.roll(-1) == 0)
        words, texts = hashes[ends], torch.repeat_interleave(lengths + 1)[ends]
        # A text's first word is paired with 0.
        before = words.roll(1) * (F.pad(texts, (1, 0), value=-1)[:-1] == texts)
        pairs = ((before + 1) * PAIR_MULTIPLIER + words) % PRIME
        texts = texts.repeat(2)
        weights = (texts.bincount(minlength=len(values)) + DAMPING).rsqrt()
        return texts, torch.cat([words, pairs]) % len(self.table), weights[texts]

    def _padded_entries(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`entries` at every byte, with weight 0 where no word ends. To drop those would wait for a GPU."""
        positions = torch.arange(values.shape[1] + 1, device=values.device)
        hashes = _word_hashes((F.pad(values, (0, 1)) * (positions < lengths[:, None])).flatten())
        words = (hashes * (hashes.roll(-1) == 0)).view(len(values), -1)
        ends = words > 0
        latest = (ends * (positions + 1)).cummax(1).values  # one past the last end so far, or 0
        before = F.pad(words, (1, 0)).gather(1, F.pad(latest, (1, 0))[:, :-1])
        pairs = ((before + 1) * PAIR_MULTIPLIER + words) % PRIME
        weights = ends * (2 * ends.sum(1, keepdim=True) + DAMPING).rsqrt()
        texts = torch.arange(len(values), device=values.device)[:, None].expand_as(words).flatten()
        return (
            texts.repeat(2),
            torch.cat([words, pairs]).flatten() % len(self.table),
            weights.flatten().repeat(2),
        )

    def forward(self, values: Tensor, lengths: Tensor) -> Tensor:
        """[B, outputs]."""
        texts, rows, weights = (self._padded_entries if values.is_cuda else self.entries)(values, lengths)
        terms = F.embedding(rows, self.table) * weights[:, None]
        return terms.new_zeros(len(values), terms.shape[1]).index_add(0, texts, terms)


def _word_hashes(values: Tensor) -> Tensor:
    """At each of the bytes [N], a hash of the word up to it; 0 between words."""
    letters = F.pad(upload(torch.tensor(LETTERS), values.device)[values.long()], (SPAN, 0))
    total = torch.zeros_like(values, dtype=torch.long)
    inside = torch.ones_like(values, dtype=torch.bool)
    for back, multiplier in enumerate(MULTIPLIERS):
        earlier = letters[SPAN - back :][: len(values)]
        inside &= earlier > 0
        total += inside * earlier * multiplier
    return total % PRIME

"""A hashed table of words and their beginnings, which spares a small mLSTM from learning them by spelling."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

#: A word is known by at most its last so many bytes.
SPAN = 12
WIDTH = 8
PRIME = 2**31 - 1
MULTIPLIERS = [pow(48271, back + 2, PRIME) for back in range(SPAN)]
#: Each byte as part of a word, in lower case, or 0 if it ends one. Beyond ASCII, every byte is part of one.
LETTERS = [ord(chr(n).lower()) if n < 128 and chr(n).isalnum() else n * (n >= 128) for n in range(256)]


class WordTable(nn.Module):
    """What is added to a byte's embedding, given the word so far. An untrained table adds nothing."""

    def __init__(self, rows: int, embedding_size: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(rows, WIDTH))
        self.projection = nn.Parameter(torch.randn(embedding_size, WIDTH))

    def rows(self, values: Tensor) -> Tensor:
        """The table's row at each of the bytes [B, T]: a hash of the word up to that byte."""
        letters = F.pad(torch.tensor(LETTERS, device=values.device)[values.long()], (SPAN, 0))
        total = torch.zeros_like(values, dtype=torch.long)
        inside = torch.ones_like(values, dtype=torch.bool)
        for back, multiplier in enumerate(MULTIPLIERS):
            earlier = letters[:, SPAN - back :][:, : values.shape[1]]
            inside &= earlier > 0
            total += inside * earlier * multiplier
        return total % PRIME % len(self.table)

    def forward(self, rows: Tensor) -> Tensor:
        return F.linear(F.embedding(rows, self.table), self.projection)

"""XLNet's content stream with a classifier on its last token (Yang et al., 2019).

B is the batch, L the length, W the width, H the heads and D the width of a head. Q is how many of the last
positions are queries: all L, except in the top layer, whose output is read at cls alone.
"""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from lightning_lm.models.xlnet.kernels import Dense, activated, attend, dropout, recomputed
from lightning_lm.models.xlnet.settings import XLNetSettings


class Relations(NamedTuple):
    """What every layer needs to know about pairs of positions."""

    distances: Tensor  # [2L, W], sinusoids of L, L-1, ... 1-L
    different_segment: Tensor  # [B, L, L]
    masked: Tensor  # [B, 1, L], true at the keys that no query attends to


def sinusoids(length: int, width: int, max_distance: int | None, device: torch.device) -> Tensor:
    distances = torch.arange(length, -length, -1, device=device).float()
    if max_distance is not None:
        distances = distances.clamp(-max_distance, max_distance)
    angles = distances[:, None] * (1 / 10000 ** (torch.arange(0, width, 2, device=device).float() / width))
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def by_key(scores: Tensor) -> Tensor:
    """A view that turns scores by distance [..., Q, L + Q] into scores by key [..., Q, L].

    Each query finds key 0 one column to the left of where the query before it did. Reading the same memory in
    rows that are one element shorter lines them up.
    """
    queries, columns = scores.shape[-2:]
    return scores.flatten(-2)[..., queries:].unflatten(-1, (queries, columns - 1))[..., : columns - queries]


class RelativeAttention(nn.Module):
    """score(i, j) = (q_i + u) . k_j + (q_i + v) . r_(i-j) + (q_i + b) . s_(same segment or not)"""

    def __init__(self, width: int, heads: int, rate: float) -> None:
        super().__init__()
        self.heads, self.rate = heads, rate
        self.query, self.key, self.value, self.position, self.output = (
            Dense(width, width, bias=False) for _ in range(5)
        )
        self.content_bias, self.position_bias, self.segment_bias = (
            nn.Parameter(0.02 * torch.randn(heads, width // heads)) for _ in range(3)
        )
        self.segments = nn.Parameter(0.02 * torch.randn(2, heads, width // heads))

    def _split(self, x: Tensor) -> Tensor:
        """[..., W] to [H, ..., D]. With heads first, one product a head serves the whole batch."""
        return x.unflatten(-1, (self.heads, -1)).movedim(-2, 0)

    def _bias(self, query: Tensor, relations: Relations) -> Tensor:
        """The position, segment and padding terms [H, B, Q, L]."""
        _, batch, queries, size = query.shape
        query, scale, length = query.flatten(1, 2), size**-0.5, relations.different_segment.shape[-1]
        keys = self._split(self.position(relations.distances[: length + queries])) * scale
        v, b = (bias[:, None].to(query.dtype) for bias in (self.position_bias, self.segment_bias))
        by_distance = ((query + v) @ keys.mT).unflatten(1, (batch, queries))
        # A softmax ignores what is added to a whole row, so the two segment scores matter by their gap alone.
        contrast = (self.segments[1] - self.segments[0])[..., None] * scale
        gap = ((query + b) @ contrast).unflatten(1, (batch, queries))
        bias = torch.addcmul(
            by_key(by_distance), gap, relations.different_segment[:, -queries:].to(gap.dtype)
        )
        return bias.add_(relations.masked.to(bias.dtype), alpha=torch.finfo(gap.dtype).min / 2)

    def forward(self, queries: Tensor, x: Tensor, relations: Relations) -> Tensor:
        """[B, Q, W] and [B, L, W] to [B, Q, W]."""
        query = self._split(self.query(queries)).contiguous()
        key, value, bias = self._split(self.key(x)), self._split(self.value(x)), self._bias(query, relations)
        query = query + self.content_bias[:, None, None].to(query.dtype)
        mixed = attend(query, key, value, bias.to(query.dtype), self.rate * self.training)
        return self.output(mixed.movedim(0, -2).flatten(-2))


class Layer(nn.Module):
    def __init__(self, settings: XLNetSettings) -> None:
        super().__init__()
        width, inner = settings.hidden_size, settings.inner_size or 4 * settings.hidden_size
        self.attention = RelativeAttention(width, settings.num_heads, settings.attention_dropout)
        self.attention_norm = nn.LayerNorm(width, settings.norm_eps)
        self.expand, self.contract = Dense(width, inner), Dense(inner, width)
        self.activation = settings.activation
        self.norm, self.rate = nn.LayerNorm(width, settings.norm_eps), settings.dropout

    def forward(self, x: Tensor, relations: Relations, last_only: bool) -> Tensor:
        queries = x[:, -1:] if last_only else x
        rate = self.rate * self.training
        x = self.attention_norm(queries + dropout(self.attention(queries, x, relations), rate))
        inner = activated(self.expand, x, self.activation)
        return self.norm(x + dropout(self.contract(dropout(inner, rate)), rate))


class XLNet(nn.Module):
    """Maps `ids`, `segments` and `mask` [B, L], padded on the left, to logits."""

    def __init__(self, settings: XLNetSettings) -> None:
        super().__init__()
        width = settings.hidden_size
        self.rate, self.token_rate = settings.dropout, settings.token_dropout
        self.max_distance = settings.max_distance
        self.activation_checkpointing = settings.activation_checkpointing
        table = 0.02 * torch.randn(settings.vocab_size, width)
        self.embedding = nn.Embedding.from_pretrained(table, freeze=False)
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.num_layers))
        self.summary, self.output = Dense(width, width), Dense(width, len(settings.classes.names))

    def features(self, batch: dict[str, Tensor]) -> Tensor:
        """The top layer's state at cls [B, W]."""
        ids, segments, rate = batch["ids"], batch["segments"], self.rate * self.training
        x, masked = dropout(self.embedding(ids), rate), ~batch["mask"]
        if self.training and self.token_rate:  # cls is spared, so that every row keeps a key
            dropped = torch.rand(ids.shape, device=ids.device) < self.token_rate
            masked = masked | (dropped & (segments != segments[:, -1:]))
        distances = sinusoids(*x.shape[1:], self.max_distance, x.device).to(x.dtype)  # type: ignore[call-arg]
        relations = Relations(
            dropout(distances, rate), segments[:, :, None] != segments[:, None], masked[:, None]
        )
        for layer in self.layers:
            last = layer is self.layers[-1]
            if self.activation_checkpointing and torch.is_grad_enabled() and not last:
                x = recomputed(layer, x, relations, last)
            else:
                x = layer(x, relations, last)
        return x[:, 0]

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        rate = self.rate * self.training
        return self.output(dropout(self.summary(dropout(self.features(batch), rate)).tanh(), rate))

    @torch.no_grad()
    def start_from_embeddings(self, embeddings: Tensor) -> None:
        """Take a vector [V, W] for each piece, and make the untrained `features` about their mean.

        Untrained layers pass their input on, and attend evenly. Only the top layer's values need setting.
        """
        self.embedding.weight[: len(embeddings)] = 0.25 * embeddings / embeddings.std()
        attention = cast(Layer, self.layers[-1]).attention
        for projection in (attention.value, attention.output):  # large enough to outweigh cls's own state
            projection.weight.copy_(2 * torch.eye(embeddings.shape[1]))

    def stages(self) -> list[nn.Module]:
        return [self.embedding, *self.layers]

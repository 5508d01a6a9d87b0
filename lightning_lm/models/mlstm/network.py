"""Byte-level mLSTM networks. B texts, T steps, H units; a text is a row of bytes with a length."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from tqdm import tqdm

from lightning_lm.core.transfers import upload
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io.progress import progress_bar
from lightning_lm.models.mlstm.cleaning import padded_bytes
from lightning_lm.models.mlstm.layer import MLSTM, Bound, State
from lightning_lm.models.mlstm.recurrence import STRETCH
from lightning_lm.models.mlstm.settings import (
    MLSTMClassifierSettings,
    MLSTMSettings,
    Pooling,
)
from lightning_lm.models.mlstm.word_network import WordNetwork
from lightning_lm.models.mlstm.words import WordBag

POOLINGS = get_args(Pooling)
# A window holds at most this many state values (rows times units), which bounds memory for any length.
WINDOW_VALUES = 1 << 22
#: The sizes that `whole_texts` runs. Larger weights fit no cache, and threads should then share a product.
KERNEL_UNITS = range(128, 1025, 32)


class Reading(NamedTuple):
    features: Tensor  # [B, F]
    nats: Tensor | None  # [B], the summed cost of every byte but the first


def pad_bytes(texts: Sequence[Any]) -> dict[str, Tensor]:
    """Byte strings or uint8 arrays as the network's input."""
    return {name: torch.from_numpy(array) for name, array in padded_bytes(texts).items()}


class ByteNetwork(nn.Module):
    """Embedding, mLSTM and next-byte decoder. With 257 ids, id 0 is padding and byte b is id b + 1."""

    def __init__(self, settings: MLSTMSettings, decoder: bool = True) -> None:
        super().__init__()
        self.offset, self.dropout = settings.vocab_size - 256, settings.dropout
        self.embedding = nn.Embedding(settings.vocab_size, settings.embedding_size)
        sizes = settings.embedding_size, settings.hidden_size, settings.num_layers
        self.rnn = MLSTM(*sizes, dropout=settings.dropout, weight_norm=settings.weight_norm)
        self.decoder: Any = nn.Linear(settings.hidden_size, settings.vocab_size) if decoder else None
        if self.decoder is not None:
            nn.init.zeros_(self.decoder.bias)

    def ids(self, values: Tensor) -> Tensor:
        return values.long() + self.offset

    def bind(self) -> Bound:
        """Input products become table look-ups, unless dropout makes every embedded byte different."""
        return self.rnn.bind(None if self.training and self.dropout else self.embedding.weight)

    def inputs(self, bound: Bound, values: Tensor) -> Tensor:
        ids = self.ids(values.reshape(-1))
        return F.dropout(self.embedding(ids), self.dropout) if bound.first is None else ids

    def decode(self, h: Tensor) -> Tensor:
        return self.decoder(F.dropout(h, self.dropout, self.training).to(self.decoder.weight.dtype))

    def next_bytes(
        self, values: Tensor, state: State | None = None, reset: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Logits [T, B, V] of what follows each of the bytes [T, B], and the state to carry on with."""
        bound, (steps, batch) = self.bind(), values.shape
        hs, _, state = bound(self.inputs(bound, values), (batch,) * steps, state, reset)
        return self.decode(hs[-1]).view(steps, batch, -1), state

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self.next_bytes(*arguments, **options)

    def _has_kernel(self, values: Tensor) -> bool:
        rnn, is_exact = self.rnn, self.embedding.weight.dtype == torch.float32
        inferring = not (
            torch.is_grad_enabled() or torch.compiler.is_compiling() or (self.training and self.dropout)
        )
        on_cpu = values.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
        return inferring and on_cpu and is_exact and rnn.num_layers == 1 and rnn.hidden_size in KERNEL_UNITS

    def read(
        self,
        values: Tensor,
        lengths: Tensor,
        *,
        state: str = "c",
        pooling: Sequence[str] = ("last",),
        all_layers: bool = False,
        score: bool = False,
    ) -> Reading:
        """Run each padded text [B, T] from the zero state, in windows, spending nothing on padding."""
        if not score and self._has_kernel(values):
            from lightning_lm.models.mlstm import whole_texts

            with _progress(values.shape[1]) as bar:
                inputs = self.rnn, self.embedding.weight, values, lengths
                return Reading(whole_texts.features(*inputs, state, pooling, bar.update), None)
        sorted_lengths, order = lengths.cpu().sort(descending=True, stable=True)
        order = upload(order, values.device)
        values, bound, rnn = values[order], self.bind(), self.rnn
        like = self.embedding.weight.new_zeros(
            (), dtype=torch.promote_types(rnn.layers[0].bias.dtype, torch.float)
        )
        width = rnn.hidden_size * (rnn.num_layers if all_layers else 1)
        totals = {name: like.new_zeros(len(values), width) for name in pooling if name != "last"}
        totals |= {name: like.new_zeros(len(values), rnn.num_layers, rnn.hidden_size) for name in "hc"}
        if score:
            totals["nats"] = like.new_zeros(len(values))

        def window(start: int, stop: int, totals: dict[str, Tensor]) -> dict[str, Tensor]:
            live = torch.arange(start, stop).unsqueeze(1) < sorted_lengths  # [steps, B]
            sizes = tuple(live.sum(1).tolist())
            steps, rows = upload(live.nonzero().t().contiguous(), values.device)
            carried = totals["h"][: sizes[0]].transpose(0, 1), totals["c"][: sizes[0]].transpose(0, 1)
            inputs = self.inputs(bound, values[rows, start + steps])
            traced = state if totals.keys() & set(POOLINGS) else "h"
            hs, chosen, final = bound(inputs, sizes, carried, traced=traced)
            new = {
                name: torch.cat([part.transpose(0, 1), totals[name][sizes[0] :]])
                for name, part in zip("hc", final, strict=True)
            }
            for name in totals.keys() & set(POOLINGS):
                pooled = torch.cat(chosen, 1) if all_layers else chosen[-1]
                new[name] = pool(name, totals[name], rows, pooled, started=start > 0)
            if score:
                after = start + steps + 1
                targets = self.ids(values[rows, after.clamp(max=values.shape[1] - 1)])
                nats = F.cross_entropy(self.decode(hs[-1]).to(like.dtype), targets, reduction="none")
                new["nats"] = totals["nats"].index_add(0, rows, nats * (after < lengths[order][rows]))
            return new

        start, longest = 0, int(sorted_lengths[0])
        bar = _progress(longest)
        while start < longest:
            rows = int((sorted_lengths > start).sum())
            span = max(STRETCH, WINDOW_VALUES // (max(256, rnn.hidden_size) * rows))
            if values.is_cuda:  # which would pad a part of a stretch
                span -= span % STRETCH
            stop = min(longest, start + span)
            if torch.is_grad_enabled() and stop < longest:  # recomputed in the backward pass, not kept
                totals = checkpoint(window, start, stop, totals, use_reentrant=False)
            else:
                totals = window(start, stop, totals)
            bar.update(stop - start)
            start = stop
        bar.close()

        totals["last"] = totals[state].flatten(1) if all_layers else totals[state][:, -1]
        if "mean" in totals:
            totals["mean"] = totals["mean"] / lengths[order].clamp(min=1).unsqueeze(1)
        back = order.argsort()
        features = torch.cat([totals[name] for name in pooling], 1)[back]
        return Reading(features, totals["nats"][back] if score else None)


def _progress(length: int) -> tqdm:
    """A bar that shows only once a long text has taken a while."""
    return progress_bar(
        "B", length, desc="A long text", unit_scale=True, leave=False, disable=length < 50_000
    )


def pool(name: str, total: Tensor, rows: Tensor, values: Tensor, started: bool) -> Tensor:
    """Take `values` [N, F] into their `rows` of `total` [B, F]. For "mean", that is still a sum."""
    if name == "mean":
        return total.index_add(0, rows, values)
    index = rows.unsqueeze(1).expand_as(values)
    return total.scatter_reduce(0, index, values, "a" + name, include_self=started)


def check_features(state: str, pooling: str | Sequence[str]) -> list[str]:
    pooling = list(pooling) if isinstance(pooling, list | tuple) else [str(pooling)]
    check_choice("state", state, ("c", "h"))
    if not pooling:
        raise UserError(f"pooling needs at least one of {', '.join(POOLINGS)}.")
    for name in pooling:
        check_choice("pooling", name, POOLINGS)
    return pooling


class ClassifierNetwork(ByteNetwork):
    """A head on the features of a whole text: linear, or with hidden layers that share one PReLU slope.

    With several `heads` a class, its probability is the mean of theirs: by softmax over the classes if they
    are `exclusive`, else by sigmoid. A `WordBag` and a `WordNetwork` may add to the logits. With
    `long_bytes`, the bag counts only for longer texts, and the head only for the others.
    """

    def __init__(self, settings: MLSTMClassifierSettings) -> None:
        super().__init__(settings, settings.has_decoder)
        pooling, outputs = settings.poolings, len(settings.classes.names)
        self.feature_options: dict[str, Any] = {
            "state": settings.state,
            "pooling": pooling,
            "all_layers": settings.all_layers,
        }
        self.head_dropout, self.heads = settings.head_dropout, settings.heads
        self.exclusive = settings.task != "multilabel"
        layers = settings.num_layers if settings.all_layers else 1
        sizes = [settings.hidden_size * layers * len(pooling), *settings.head_sizes, outputs * settings.heads]
        self.head: Any = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.slope = nn.PReLU() if settings.head_sizes else nn.Identity()
        self.words = WordBag(settings.word_rows, outputs) if settings.word_rows else None
        self.word_network: WordNetwork | None = None
        if settings.word_vectors:
            self.word_network = WordNetwork(settings.word_vectors, outputs, settings.dropout)
        self.long_bytes = settings.long_bytes

    def classify(self, features: Tensor) -> Tensor:
        x = features.to(self.head[0].weight.dtype)
        for depth, linear in enumerate(self.head):
            x = linear(F.dropout(self.slope(x) if depth else x, self.head_dropout, self.training))
        if self.heads == 1:
            return x
        x = x.float().view(len(x), -1, self.heads)
        if self.exclusive:
            return x.log_softmax(1).logsumexp(2)
        return F.logsigmoid(x).logsumexp(2) - F.logsigmoid(-x).logsumexp(2)

    def features(self, batch: dict[str, Tensor]) -> Tensor:
        return self.read(batch["bytes"], batch["lengths"], **self.feature_options).features

    def logits(self, features: Tensor, batch: dict[str, Tensor]) -> Tensor:
        logits, values, lengths = self.classify(features), batch["bytes"], batch["lengths"]
        if self.words is not None:
            if self.long_bytes is None:
                logits = logits + self.words(values, lengths)
            elif values.shape[1] > self.long_bytes or torch.is_grad_enabled():  # DDP wants every gradient
                logits = self.words(values, lengths).where(lengths[:, None] > self.long_bytes, logits)
        return logits if self.word_network is None else logits + self.word_network(values, lengths)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """Logits [B, outputs]."""
        lengths = batch["lengths"]
        if self.long_bytes:  # One byte of a long text is read, since DDP refuses weights without gradients.
            lengths = lengths.where(lengths <= self.long_bytes, 1)
        return self.logits(self.features({**batch, "lengths": lengths}), batch)

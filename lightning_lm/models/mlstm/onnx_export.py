"""The mLSTM as an ONNX graph. The recurrence is written as a Scan, so any batch size and length runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_lm.core.export.nodes import Nodes
from lightning_lm.models.mlstm import word_network
from lightning_lm.models.mlstm.layer import MATRICES
from lightning_lm.models.mlstm.network import ByteNetwork, ClassifierNetwork
from lightning_lm.models.mlstm.words import (
    DAMPING,
    LETTERS,
    MULTIPLIERS,
    PAIR_MULTIPLIER,
    PRIME,
    SPAN,
    WordBag,
)

_END = 2**62  # of a slice


def _positions(g: Nodes, values: str = "bytes") -> str:
    return g.Range(0, g.Gather(g.Shape(values), 1), 1)


def _looked_up(g: Nodes, table: list[int]) -> str:
    """The entry of each byte [batch, length], and 0 at the padding."""
    return g.Where(g.Less(_positions(g), g.Unsqueeze("lengths", [1])), g.Gather(table, "bytes"), 0)


def _bag_logits(g: Nodes, bag: WordBag) -> str:
    """`WordBag.forward`."""
    letters = g.Pad(_looked_up(g, LETTERS), [0, SPAN, 0, 1])
    total, inside = 0, 1
    for back, multiplier in enumerate(MULTIPLIERS):
        earlier = g.Slice(letters, [SPAN - back], [-1 - back], [1])
        inside = g.Mul(inside, g.Min(earlier, 1))
        total = g.Add(total, g.Mul(g.Mul(inside, earlier), multiplier))
    hashes = g.Mod(total, PRIME)  # [batch, length]
    following = g.Slice(g.Pad(hashes, [0, 0, 0, 1]), [1], [_END], [1])
    ends = g.And(g.Greater(hashes, 0), g.Equal(following, 0))
    places = g.Transpose(g.NonZero(ends))  # [words, 2]
    words, texts = g.GatherND(hashes, places), g.Gather(places, 0, axis=1)
    before, texts_before = (g.Slice(g.Pad(row, [1, 0], -1), [0], [-1]) for row in (words, texts))
    before = g.Where(g.Equal(texts_before, texts), before, 0)
    pairs = g.Mod(g.Add(g.Mul(g.Add(before, 1), PAIR_MULTIPLIER), words), PRIME)

    table = g.name_of(bag.table)
    terms = g.Add(*(g.Gather(table, g.Mod(keys, len(bag.table))) for keys in (words, pairs)))
    zeros = g.Expand(0.0, g.Concat(g.Shape("lengths"), [bag.table.shape[1]], axis=0))
    sums = g.ScatterND(zeros, g.Unsqueeze(texts, [1]), terms, reduction="add")
    counts = g.ReduceSum(g.Where(ends, 2.0, 0.0), [1])
    return g.Div(sums, g.Sqrt(g.Add(counts, DAMPING)))


def _word_keys(g: Nodes) -> str:
    """`word_keys`."""
    kinds, positions, multipliers = (
        _looked_up(g, word_network.KINDS),
        _positions(g),
        word_network.PLACE_MULTIPLIERS,
    )
    after_letter = g.Equal(g.Slice(g.Pad(kinds, [0, 1, 0, 0]), [0], [-1], [1]), 1)
    starts = g.CastLike(g.Or(g.Equal(kinds, 2), g.And(g.Equal(kinds, 1), g.Not(after_letter))), 0)
    numbers = g.CumSum(starts, 1)
    zeros = g.Expand(0, g.Concat(g.Shape("lengths"), g.Add(g.ReduceMax(numbers, keepdims=0), [1]), axis=0))
    firsts = g.ScatterElements(zeros, numbers, g.Mul(positions, starts), axis=1, reduction="add")
    places = g.Min(g.Sub(positions, g.GatherElements(firsts, numbers, axis=1)), len(multipliers) - 1)
    terms = g.Mul(_looked_up(g, word_network.FOLDED), g.Gather(multipliers, places))
    return g.Mod(g.ScatterElements(zeros, numbers, terms, axis=1, reduction="add"), PRIME)


def _word_logits(g: Nodes, words: word_network.WordNetwork) -> str:
    """`WordNetwork.forward`, with a padded row for each text."""

    def linear(x: str, layer: Any) -> str:
        return g.Add(g.MatMul(x, layer.weight.t()), layer.bias)

    def normed(x: str, norm: Any) -> str:
        return g.Mul(g.LayerNormalization(x, norm.weight, norm.bias), live)

    keys, known, rows = _word_keys(g), g.Pad(words.keys.long(), [1, 0]), 0
    for bit in reversed(range(len(words.keys).bit_length())):  # a binary search
        further = g.Min(g.Add(rows, 1 << bit), len(words.keys))
        rows = g.Where(g.LessOrEqual(g.Gather(known, further), keys), further, rows)
    rows = g.Where(g.Equal(g.Gather(known, rows), keys), rows, 0)
    live = g.Unsqueeze(g.Where(g.Greater(keys, 0), 1.0, 0.0), [2])
    x = linear(g.Gather(words.vectors.weight, rows), words.widen)
    for norm, layer, step in zip(words.norms, words.layers, word_network.DILATIONS, strict=False):
        padded = g.Pad(normed(x, norm), [0, step, 0, 0, step, 0])
        shifted = [g.Slice(padded, [n * step], [(n - 2) * step or _END], [1]) for n in range(3)]
        value, gate = g.Split(linear(g.Concat(*shifted, axis=2), layer), axis=2, num_outputs=2, outputs=2)
        x = g.Add(x, g.Mul(value, g.Sigmoid(gate)))
    states = g.Relu(normed(x, words.norms[-1]))
    weights = g.Mul(g.Sigmoid(linear(states, words.weigh)), live)
    total, weight = (g.ReduceSum(part, [1], keepdims=0) for part in (g.Mul(weights, states), weights))
    mean, largest = (
        g.Div(total, g.Add(weight, word_network.WEIGHT_FLOOR)),
        g.ReduceMax(states, [1], keepdims=0),
    )
    return linear(g.Relu(linear(g.Concat(mean, largest, axis=1), words.hidden)), words.output)


def _step(g: Nodes, network: ByteNetwork, carried: list[str], state: str, all_layers: bool) -> list[str]:
    """One byte for every row. A row that is past its end keeps all that it carries."""
    bound = network.rnn.bind(network.embedding.weight)
    new: dict[str, str] = {}
    assert bound.first is not None
    for layer, weights in enumerate(network.rnn.layers):
        w = {name: weights.matrix(name) for name in MATRICES}
        if layer == 0:
            z, factor = g.Gather(bound.first.gate_table, "id"), g.Gather(bound.first.factor_table, "id")
        else:
            below = new[f"h{layer - 1}"]
            z = g.Add(g.MatMul(below, w["w_ih"].t()), weights.bias)
            factor = g.MatMul(below, w["w_mih"].t())
        m = g.Mul(factor, g.MatMul(f"h{layer}", w["w_mhh"].t()))
        i, f, candidate, o = g.Split(g.Add(z, g.MatMul(m, w["w_hh"].t())), axis=1, num_outputs=4, outputs=4)
        new[f"c{layer}"] = g.Add(g.Mul(g.Sigmoid(f), f"c{layer}"), g.Mul(g.Sigmoid(i), g.Tanh(candidate)))
        new[f"h{layer}"] = g.Mul(g.Sigmoid(o), g.Tanh(new[f"c{layer}"]))
    states = [new[f"{state}{layer}"] for layer in range(network.rnn.num_layers)]
    feature = g.Concat(*states, axis=1) if all_layers else states[-1]
    for name in [name for name in carried if name not in new]:
        new[name] = (
            feature if name == "last" else {"max": g.Max, "min": g.Min, "mean": g.Add}[name](name, feature)
        )
    return [g.Where("live", new[name], name) for name in carried]


def _head_logits(g: Nodes, network: ClassifierNetwork, x: str, task: str) -> str:
    for depth, linear in enumerate(network.head):
        x = g.Gemm(g.PRelu(x, network.slope.weight) if depth else x, linear.weight, linear.bias, transB=1)
    x = g.Reshape(x, [0, -1, network.heads])
    if network.heads == 1 or task == "regression":
        return g.ReduceMean(x, [2], keepdims=0)
    if task == "multilabel":  # the heads' probabilities are averaged
        on, off = (g.ReduceMean(g.Sigmoid(side), [2], keepdims=0) for side in (x, g.Neg(x)))
        return g.Log(g.Div(on, off))
    return g.ReduceLogSumExp(g.LogSoftmax(x, axis=1), [2], keepdims=0)


def features(
    g: Nodes,
    network: ByteNetwork,
    state: str = "c",
    pooling: Sequence[str] = ("last",),
    all_layers: bool = False,
    long_bytes: int | None = None,
) -> str:
    """`network.read`, of the inputs `bytes` [batch, length] and `lengths` [batch]. A long text gives 0."""
    rnn = network.rnn
    g.input("bytes", np.int64, ["batch", "length"])
    g.input("lengths", np.int64, ["batch"])
    widths = {f"{kind}{layer}": rnn.hidden_size for layer in range(rnn.num_layers) for kind in "hc"}
    widths |= dict.fromkeys(pooling, rnn.hidden_size * (rnn.num_layers if all_layers else 1))

    step = Nodes("step")
    for name, width in widths.items():
        step.input(name, np.float32, ["batch", width])
    step.input("id", np.int64, ["batch"])
    step.input("live", np.bool_, ["batch", 1])
    results = _step(step, network, list(widths), state, all_layers)
    body = step.graph({name: ["batch", width] for name, width in zip(results, widths.values(), strict=True)})

    starts = {"max": -np.inf, "min": np.inf}
    initial = [
        g.Expand(starts.get(n, 0.0), g.Concat(g.Shape("lengths"), [w], axis=0)) for n, w in widths.items()
    ]
    values, lengths = "bytes", g.Unsqueeze("lengths", [1])
    if long_bytes:
        lengths = g.Where(g.Greater(lengths, long_bytes), 0, lengths)
        values = g.Slice(values, [0], g.Max(g.ReduceMax(lengths, keepdims=0), [1]), [1])
    live = g.Less(g.Unsqueeze(_positions(g, values), [1, 2]), lengths)  # [length, batch, 1]
    scanned = [g.Add(g.Transpose(values), network.offset), live]
    ends = g.Scan(*initial, *scanned, body=body, num_scan_inputs=len(scanned), outputs=len(widths))
    final = dict(zip(widths, ends, strict=True))
    if "mean" in final:
        final["mean"] = g.Div(final["mean"], g.CastLike(g.Max(lengths, 1), 0.0))
    return g.Where(g.Greater(lengths, 0), g.Concat(*(final[name] for name in pooling), axis=1), 0.0)


def logits(g: Nodes, network: ClassifierNetwork, task: str) -> str:
    read = features(g, network, long_bytes=network.long_bytes, **network.feature_options)
    total = _head_logits(g, network, read, task)
    if network.words is not None:
        bag, most = _bag_logits(g, network.words), network.long_bytes
        total = (
            g.Where(g.Greater(g.Unsqueeze("lengths", [1]), most), bag, total) if most else g.Add(total, bag)
        )
    return total if network.word_network is None else g.Add(total, _word_logits(g, network.word_network))

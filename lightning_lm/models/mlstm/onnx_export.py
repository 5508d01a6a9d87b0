"""The mLSTM as an ONNX graph. The recurrence is written as a Scan, so any batch size and length runs."""

from collections.abc import Sequence

import numpy as np

from lightning_lm.core.export.nodes import Nodes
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


def _live(g: Nodes) -> str:
    """[length, batch, 1], false at the padding."""
    steps = g.Range(0, g.Gather(g.Shape("bytes"), 1), 1)
    return g.Less(g.Unsqueeze(steps, [1, 2]), g.Unsqueeze("lengths", [1]))


def _bag_logits(g: Nodes, bag: WordBag) -> str:
    """`WordBag.forward`."""
    letters = g.Where(g.Transpose(g.Squeeze(_live(g), [2])), g.Gather(LETTERS, "bytes"), 0)
    letters = g.Pad(letters, [0, SPAN, 0, 1])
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
) -> str:
    """`network.read`, of the inputs `bytes` [batch, length] and `lengths` [batch]."""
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
    scanned = [g.Add(g.Transpose("bytes"), network.offset), _live(g)]
    ends = g.Scan(*initial, *scanned, body=body, num_scan_inputs=len(scanned), outputs=len(widths))
    final, lengths = dict(zip(widths, ends, strict=True)), g.Unsqueeze("lengths", [1])
    if "mean" in final:
        final["mean"] = g.Div(final["mean"], g.CastLike(g.Max(lengths, 1), 0.0))
    return g.Where(g.Greater(lengths, 0), g.Concat(*(final[name] for name in pooling), axis=1), 0.0)


def logits(g: Nodes, network: ClassifierNetwork, task: str) -> str:
    head = _head_logits(g, network, features(g, network, **network.feature_options), task)
    return head if network.words is None else g.Add(head, _bag_logits(g, network.words))

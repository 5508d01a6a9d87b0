"""A classifier as an ONNX graph. The recurrence is written as a Scan, so any batch size and length runs."""

import json
from typing import Any

import numpy as np
import torch

from lightning_lm.errors import import_extra
from lightning_lm.io import storage
from lightning_lm.models.mlstm.cleaning import cleaning_named
from lightning_lm.models.mlstm.layer import MATRICES
from lightning_lm.models.mlstm.network import ClassifierNetwork
from lightning_lm.models.mlstm.words import (
    DAMPING,
    LETTERS,
    MULTIPLIERS,
    PAIR_MULTIPLIER,
    PRIME,
    SPAN,
    WordBag,
)
from lightning_lm.tasks.classification.labels import Labels

OPSET = 17
_END = 2**62  # of a slice


class _Nodes:
    """Collects nodes: `g.Add(a, b)` appends one and gives its output's name. Arrays become constants."""

    def __init__(self, onnx: Any, prefix: str, constants: list[Any]) -> None:
        self.onnx, self.prefix, self.constants = onnx, prefix, constants
        self.nodes: list[Any] = []

    def name_of(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = value.detach().float().cpu().numpy() if torch.is_tensor(value) else np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(self.onnx.numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, outputs: int | str = 1, **attributes: Any) -> Any:
            stem = f"{self.prefix}{len(self.nodes)}"
            names = [outputs] if isinstance(outputs, str) else [f"{stem}_{n}" for n in range(outputs)]
            self.nodes.append(
                self.onnx.helper.make_node(operator, list(map(self.name_of, inputs)), names, **attributes)
            )
            return names[0] if len(names) == 1 else names

        return add


def _bag_logits(g: _Nodes, bag: WordBag, live: str) -> str:
    """`WordBag.forward`. `live` [length, batch, 1] is false at the padding."""
    letters = g.Where(g.Transpose(g.Squeeze(live, [2])), g.Gather(LETTERS, "bytes"), 0)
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


def _step(g: _Nodes, network: ClassifierNetwork, carried: list[str]) -> list[str]:
    """One byte for every row. A row that is past its end keeps all that it carries."""
    bound, options = network.rnn.bind(network.embedding.weight), network.feature_options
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
        i, f, candidate, o = g.Split(g.Add(z, g.MatMul(m, w["w_hh"].t())), axis=1, outputs=4)
        new[f"c{layer}"] = g.Add(g.Mul(g.Sigmoid(f), f"c{layer}"), g.Mul(g.Sigmoid(i), g.Tanh(candidate)))
        new[f"h{layer}"] = g.Mul(g.Sigmoid(o), g.Tanh(new[f"c{layer}"]))
    states = [new[f"{options['state']}{layer}"] for layer in range(network.rnn.num_layers)]
    feature = g.Concat(*states, axis=1) if options["all_layers"] else states[-1]
    for name in options["pooling"]:
        new[name] = (
            feature if name == "last" else {"max": g.Max, "min": g.Min, "mean": g.Add}[name](name, feature)
        )
    return [g.Where("live", new[name], name) for name in carried]


def _head_logits(g: _Nodes, network: ClassifierNetwork, x: str, task: str) -> str:
    for depth, linear in enumerate(network.head):
        x = g.Gemm(g.PRelu(x, network.slope.weight) if depth else x, linear.weight, linear.bias, transB=1)
    x = g.Reshape(x, [0, -1, network.heads])
    if network.heads == 1 or task == "regression":
        return g.ReduceMean(x, axes=[2], keepdims=0)
    if task == "multilabel":  # the heads' probabilities are averaged
        on, off = (g.ReduceMean(g.Sigmoid(side), axes=[2], keepdims=0) for side in (x, g.Neg(x)))
        return g.Log(g.Div(on, off))
    return g.ReduceLogSumExp(g.LogSoftmax(x, axis=1), axes=[2], keepdims=0)


def _output(g: _Nodes, logits: str, task: str, temperature: float) -> str:
    if task == "regression":
        return g.Identity(logits, outputs="values")
    logits = g.Div(logits, float(temperature))
    if task == "multilabel":
        return g.Sigmoid(logits, outputs="probabilities")
    return g.Softmax(logits, axis=1, outputs="probabilities")


@torch.no_grad()
def write_onnx(network: ClassifierNetwork, labels: Labels, arguments: dict[str, Any], output: Any) -> None:
    """Inputs: `bytes` [batch, length] and `lengths` [batch], both int64. The metadata describes them."""
    onnx = import_extra("onnx", "onnx")
    info, types = onnx.helper.make_tensor_value_info, onnx.TensorProto
    constants: list[Any] = []
    rnn, options = network.rnn, network.feature_options
    widths = {f"{kind}{layer}": rnn.hidden_size for layer in range(rnn.num_layers) for kind in "hc"}
    widths |= dict.fromkeys(
        options["pooling"], rnn.hidden_size * (rnn.num_layers if options["all_layers"] else 1)
    )

    step = _Nodes(onnx, "step", constants)
    results = _step(step, network, list(widths))
    inputs = [info(name, types.FLOAT, ["batch", width]) for name, width in widths.items()]
    inputs += [info("id", types.INT64, ["batch"]), info("live", types.BOOL, ["batch", 1])]
    outputs = [
        info(name, types.FLOAT, ["batch", w]) for name, w in zip(results, widths.values(), strict=True)
    ]
    body = onnx.helper.make_graph(step.nodes, "step", inputs, outputs)

    g = _Nodes(onnx, "main", constants)
    lengths = g.Unsqueeze("lengths", [1])
    steps = g.Range(0, g.Gather(g.Shape("bytes"), 1), 1)
    live = g.Less(g.Unsqueeze(steps, [1, 2]), lengths)  # [length, batch, 1]
    starts = {"max": -np.inf, "min": np.inf}
    initial = [
        g.Expand(starts.get(n, 0.0), g.Concat(g.Shape("lengths"), [w], axis=0)) for n, w in widths.items()
    ]
    scanned = [g.Add(g.Transpose("bytes"), network.offset), live]
    ends = g.Scan(*initial, *scanned, body=body, num_scan_inputs=len(scanned), outputs=len(widths))
    final = dict(zip(widths, ends, strict=True))
    if "mean" in final:
        final["mean"] = g.Div(final["mean"], g.Cast(g.Max(lengths, 1), to=types.FLOAT))
    features = g.Where(
        g.Greater(lengths, 0), g.Concat(*(final[name] for name in options["pooling"]), axis=1), 0.0
    )
    logits = _head_logits(g, network, features, labels.task)
    if network.words is not None:
        logits = g.Add(logits, _bag_logits(g, network.words, live))
    result = _output(g, logits, labels.task, arguments.get("calibration_temperature", 1.0))
    answer = info(result, types.FLOAT, ["batch", len(labels.names)])

    inputs = [info("bytes", types.INT64, ["batch", "length"]), info("lengths", types.INT64, ["batch"])]
    graph = onnx.helper.make_graph(g.nodes, "mlstm_classifier", inputs, [answer], constants)
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)])
    cleaning = cleaning_named(arguments.get("cleaning", "none"))
    notes: dict[str, Any] = {"labels": labels.names, "task": labels.task}
    notes |= {"prefix": cleaning.prefix.decode(), "suffix": cleaning.suffix.decode()}
    notes |= {name: arguments.get(name) for name in ("cleaning", "skip_last_byte", "thresholds")}
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in notes.items()})
    storage.write_bytes(output, model.SerializeToString())

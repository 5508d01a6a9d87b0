"""Runs a JSON list of commands with torch-xla's CPU devices in the place of a TPU's cores."""

import json
import os
import sys
import threading

import torch
import torch_xla
import torch_xla.core.xla_model as xm
from torch_xla._internal import tpu
from torch_xla.debug import metrics

from lightning_lm.cli.main import main

CORES = int(os.environ["CPU_NUM_DEVICES"])
tpu.num_available_devices = lambda: CORES  # it counts the chips on the PCI bus

# Each core is a thread. XLA's CPU backend numbers a collective by the thread's own compiled program, so two
# threads never meet in one. These three exchange their values on the host instead.
barrier, offered = threading.Barrier(max(1, CORES), timeout=300), {}


def exchange(value):
    offered[torch_xla.runtime.global_ordinal()] = value
    barrier.wait()
    values = [offered[rank] for rank in range(CORES)]
    barrier.wait()
    return values


def all_reduce(kind, tensors, scale=1.0, **_):
    assert kind == xm.REDUCE_SUM
    torch_xla.sync()
    everyones = exchange([tensor.cpu() for tensor in tensors])
    for tensor, *parts in zip(tensors, *everyones, strict=True):
        tensor.detach().copy_(sum(parts) * scale)
    return tensors


if CORES > 1:
    xm.all_reduce = all_reduce
    xm.all_gather = lambda tensor: torch.cat(exchange(tensor.cpu())).to(tensor.device)
    xm.rendezvous = lambda tag, payload=b"": exchange(payload)

for arguments in json.loads(sys.argv[1]):
    if code := main(arguments):
        sys.exit(code)
    compiled = metrics.metric_data("CompileTime")
    on_the_host = [name for name in metrics.counter_names() if name.startswith("aten::")]
    print(json.dumps({"compiled": compiled[0] if compiled else 0, "on_the_host": on_the_host}))

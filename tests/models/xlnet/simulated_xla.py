"""Runs a JSON list of commands on Lightning's own XLA classes, over an imitation of torch-xla 2.9.

Each core is a forked process with CPU tensors. The collectives have torch-xla's shapes: `all_gather`
concatenates, and torch.distributed is never initialized.
"""

import json
import multiprocessing
import os
import pickle
import sys
import tempfile
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

import torch

CORES = int(os.environ["CPU_NUM_DEVICES"])
scratch = tempfile.TemporaryDirectory()
forking, folder, rank = multiprocessing.get_context("fork"), Path(scratch.name), None
barrier = forking.Barrier(CORES, timeout=300)


def exchange(kind, value):
    (folder / str(rank)).write_bytes(pickle.dumps((kind, value)))
    barrier.wait()
    kinds, values = zip(*(pickle.loads((folder / str(n)).read_bytes()) for n in range(CORES)), strict=True)
    barrier.wait()
    assert set(kinds) == {kind}, f"The cores are in different collectives: {kinds}"
    return list(values)


@torch.no_grad()
def overwrite(kind, tensors, combine):
    for tensor, *parts in zip(tensors, *exchange(kind, [each.detach() for each in tensors]), strict=True):
        tensor.copy_(combine(parts))


def reduce_gradients(optimizer):
    gradients = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
    overwrite("all_reduce", gradients, lambda parts: sum(parts) / CORES)


def launch(function, start_method):
    def as_core(number):
        global rank
        rank = number
        try:
            function(number)
        except BaseException:
            barrier.abort()
            raise

    cores = [forking.Process(target=as_core, args=[number]) for number in range(CORES)]
    for core in cores:
        core.start()
    for core in cores:
        core.join()
    assert [core.exitcode for core in cores] == [0] * CORES


MODULES = {
    "torch_xla": {"launch": launch, "sync": lambda: None},
    "torch_xla._internal": {},
    "torch_xla._internal.tpu": {"num_available_devices": lambda: CORES},
    "torch_xla.runtime": {
        "device_type": lambda: "TPU",
        "host_index": lambda: 0,
        "global_ordinal": lambda: rank,
        "local_ordinal": lambda: rank,
    },
    "torch_xla.core": {},
    "torch_xla.core.functions": {},
    "torch_xla.core.xla_model": {
        "xla_device": lambda: torch.device("cpu"),
        "mark_step": lambda: None,
        "all_gather": lambda tensor: torch.cat(exchange(("all_gather", tensor.shape, tensor.dtype), tensor)),
        "rendezvous": lambda tag, payload=b"": exchange(tag, payload),
        "mesh_reduce": lambda tag, value, reduce: reduce(exchange(tag, value)),
        "reduce_gradients": reduce_gradients,
        "broadcast_master_param": lambda model: overwrite(
            "broadcast", [*model.parameters(), *model.buffers()], lambda parts: parts[0]
        ),
    },
}

if __name__ == "__main__":
    import torch._dynamo  # which would take the imitation for a compiler's backend

    for name, members in MODULES.items():
        sys.modules[name] = module = module_from_spec(ModuleSpec(name, None))
        vars(module).update(members)
        if "." in name:
            setattr(sys.modules[name.rpartition(".")[0]], name.rpartition(".")[2], module)
    (folder / "torch_xla-2.9.0.dist-info").mkdir()
    (folder / "torch_xla-2.9.0.dist-info" / "METADATA").write_text("Name: torch_xla\nVersion: 2.9.0\n")
    sys.path.append(str(folder))

    from lightning_lm.cli.main import main

    for arguments in json.loads(sys.argv[1]):
        if code := main(arguments):
            sys.exit(code)
        print("{}", flush=True)  # where tpu_stand_in.py gives XLA's counts

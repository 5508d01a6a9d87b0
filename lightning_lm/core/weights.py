"""Moving weights between a module and its stored form, and sharing them with a predictor."""

import logging
from typing import TypeVar

from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_lm.errors import UserError
from lightning_lm.plugins import ScaledPrecision
from lightning_lm.store.folder import uncompiled

log = logging.getLogger(__name__)
Module = TypeVar("Module", bound=nn.Module)


def _is_updater_state(name: str) -> bool:
    """A parameter-server table keeps its optimizer's state beside its values."""
    return ".updater_state_" in name


def weights_of(module: LightningModule) -> dict[str, Tensor]:
    """On the CPU and in full precision, without any optimizer's state."""
    state = ScaledPrecision.full_state_dict(module)
    return {name: value.detach().cpu() for name, value in state.items() if not _is_updater_state(name)}


def set_weights(module: nn.Module, weights: dict[str, Tensor], strict: bool = True) -> None:
    """`load_state_dict` for stored names, whichever parts of the module are compiled."""
    own_names = {uncompiled(name): name for name in module.state_dict()}
    module.load_state_dict({own_names.get(name, name): value for name, value in weights.items()}, strict)


def start_from(module: nn.Module, weights: dict[str, Tensor], stored_names: set[str]) -> list[str]:
    """Load those of a checkpoint's tensors that apply, and report the rest. Gives the untrained names."""
    # Tables are left out here: their stored shapes vary, and they check them themselves.
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        stored = weights.get(uncompiled(name), tensor)
        if stored.shape != tensor.shape:
            raise UserError(
                f"The checkpoint's {name} is {list(stored.shape)}, and this model's is "
                f"{list(tensor.shape)}. Leave out the model settings that change its size."
            )
    set_weights(module, weights, strict=False)
    own = {uncompiled(name) for name in module.state_dict() if not _is_updater_state(name)}
    dropped = [name for name in stored_names - (weights.keys() & own) if not _is_updater_state(name)]
    if dropped:
        log.warning("Not taken from the checkpoint: %s", ", ".join(sorted(dropped)))
    untrained = sorted(own - weights.keys())
    if untrained:
        log.warning("Starting untrained: %s", ", ".join(untrained))
    return untrained


def eval_view(module: Module) -> Module:
    """The module in eval mode and uncompiled, on the very same tensors. Its own mode stays as it is."""
    module = module._modules.get("_orig_mod", module)  # type: ignore[assignment]
    view = object.__new__(type(module))
    children = {name: part if part is None else eval_view(part) for name, part in module._modules.items()}
    vars(view).update(vars(module), _modules=children, training=False, _compiled_call_impl=None)
    return view

"""Moving weights between a module and its stored form, and sharing them with a predictor."""

import logging
from collections.abc import Iterable
from typing import TypeVar

from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_lm.errors import UserError
from lightning_lm.plugins import ScaledPrecision
from lightning_lm.store.adapters import plain_name
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel, uncompiled
from lightning_lm.store.large_tables import large_tables, left_out, tables_of

log = logging.getLogger(__name__)
Module = TypeVar("Module", bound=nn.Module)


def _is_updater_state(name: str) -> bool:
    """A parameter-server table keeps its optimizer's state beside its values."""
    return ".updater_state_" in name


def weights_of(module: LightningModule) -> dict[str, Tensor]:
    """On the CPU and in full precision, without any optimizer's state."""
    state = ScaledPrecision.full_state_dict(module)
    return {name: value.detach().cpu() for name, value in state.items() if not _is_updater_state(name)}


def stored_model(module: LightningModule, card: Card) -> StoredModel:
    """A large table's rows stay where they are until the model is written."""
    tables = large_tables(module)
    with left_out(table for table in tables.values() if not table.nbytes):
        weights = weights_of(module)
    return StoredModel(card, weights, {k: table for k, table in tables.items() if not _is_updater_state(k)})


def _own_names(module: nn.Module) -> list[str]:
    """Those of the state dict, with one for each table, whose rows are not touched."""
    tables = tables_of(module)
    with left_out(tables.values()):
        return [*module.state_dict(), *(f"{prefix}values" for prefix in tables)]


def set_weights(module: nn.Module, weights: dict[str, Tensor], strict: bool = True) -> None:
    """`load_state_dict` for stored names, whichever parts of the module are compiled."""
    own_names = {uncompiled(name): name for name in _own_names(module)}
    module.load_state_dict({own_names.get(name, name): value for name, value in weights.items()}, strict)


def start_from(
    module: nn.Module, weights: dict[str, Tensor], stored_names: set[str], new: tuple[str, ...] = ()
) -> list[str]:
    """Load those of a checkpoint's tensors that apply, and report the rest. Gives the untrained names.

    A tensor may start untrained if its name begins as one of `new`, or if it lies in an attribute of the
    module that the checkpoint does not have at all.
    """
    # Tables are left out here: their stored shapes vary, and they check them themselves.
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        stored = weights.get(uncompiled(name), tensor)
        if stored.shape != tensor.shape:
            raise UserError(
                f"The checkpoint's {name} is {list(stored.shape)}, and this model's is "
                f"{list(tensor.shape)}. Leave out the model settings that change its size."
            )
    set_weights(module, weights, strict=False)
    tables = tuple(map(uncompiled, tables_of(module)))

    def counted(names: Iterable[str]) -> set[str]:
        """A table counts once, in whichever form it is stored."""
        kept = (uncompiled(name) for name in names if not _is_updater_state(name))
        return {f"{name.rpartition('.')[0]}.values" if name.startswith(tables) else name for name in kept}

    own, taken = counted(_own_names(module)), counted(weights)
    used, untrained = {*map(plain_name, taken & own)}, sorted(own - taken)
    dropped = sorted(name for name in counted(stored_names) if plain_name(name) not in used)
    attributes = {name.partition(".")[0] for name in (stored_names if own & taken else own)}
    lacking = [
        name for name in untrained if name.partition(".")[0] in attributes and not name.startswith(new)
    ]
    if lacking:
        instead = f", and has {dropped[0]}, which has no place here" if dropped else ""
        raise UserError(
            f"The checkpoint lacks {len(lacking)} of this model's tensors, such as {lacking[0]}{instead}. "
            "Only a head that is being replaced may be missing. Merge a peft adapter before you save a model."
        )
    if dropped:
        log.warning("Not taken from the checkpoint: %s", ", ".join(dropped))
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

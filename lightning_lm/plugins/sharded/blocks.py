"""Which parts of a module FSDP gathers one at a time."""

from collections import Counter
from collections.abc import Iterator

from torch import nn

from lightning_lm.errors import UserError

#: A part with fewer parameters is not worth messages of its own.
SMALLEST_BLOCK = 2**15


def find_blocks(module: nn.Module, class_names: list[str] | None) -> list[nn.Module]:
    """Those of the named classes, or else the outermost items of lists and sequences that are no whole model.

    A block's weights exist only while it is called. So it needs a `forward`, and no weight tied to another's.
    """
    if absent := sorted(set(class_names or ()) - {type(part).__name__ for part in module.modules()}):
        raise UserError(f"blocks names {absent[0]}, and {type(module).__name__} has no part of that class.")
    return list(_blocks_in(module, class_names, _uses(module)))


def _blocks_in(
    parent: nn.Module, names: list[str] | None, uses: Counter[nn.Parameter]
) -> Iterator[nn.Module]:
    total = sum(param.numel() for param in uses)
    for child in parent.children():
        own = _uses(child)
        size = sum(param.numel() for param in own)
        if names is None:
            listed = isinstance(parent, nn.ModuleList | nn.Sequential)
            wanted = listed and type(child).forward is not nn.Module.forward and size >= SMALLEST_BLOCK
            if wanted and 2 * size > total:  # a backbone is cut up further, where that is possible
                wanted = next(_blocks_in(child, names, uses), None) is None
        else:
            wanted = type(child).__name__ in names
        if wanted and all(uses[param] == count for param, count in own.items()):
            yield child
        else:
            yield from _blocks_in(child, names, uses)


def _uses(module: nn.Module) -> Counter[nn.Parameter]:
    return Counter(param for _, param in module.named_parameters(remove_duplicate=False))

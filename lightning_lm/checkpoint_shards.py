"""A checkpoint by shard: one file with all but the sharded tensors, and beside it a file for each rank."""

import os
from collections.abc import Callable
from copy import copy
from typing import Any

import torch
from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.torch_internals import is_sharded, local_shard

#: After a checkpoint's name, the folder of its shards.
SUFFIX = ".shards"
#: The key of the shards' file names in a checkpoint, and that of the tensors in each of those files.
FILES, TENSORS = "shard_files", "lightning_lm_shards"
_PLACEHOLDER = "shard_index"


def shards_folder(checkpoint: Any) -> str:
    path = os.fspath(checkpoint)
    return (os.path.realpath(path) if os.path.islink(path) else path) + SUFFIX  # as in save_last="link"


def split(checkpoint: dict[str, Any], whole: bool) -> tuple[dict[str, Any], list[Tensor]]:
    """The checkpoint with a placeholder for each sharded tensor, and this rank's parts of those.

    With `whole` they are gathered instead, and there are no parts.
    """
    parts: list[Tensor] = []

    def take(value: Any) -> Any:
        if not is_sharded(value):
            return value
        if whole or not value.placements[0].is_shard():  # such as a sum over rows in an optimizer's state
            return value.full_tensor().cpu()
        parts.append(local_shard(value).detach())
        return {_PLACEHOLDER: len(parts) - 1, "dim": value.placements[0].dim}

    return _mapped(checkpoint, take), parts


def join(checkpoint: dict[str, Any], path: Any, read: Callable[[str], Any]) -> dict[str, Any]:
    """An ordinary checkpoint, from the content of the file at `path`. `read` loads one more file."""
    if FILES not in checkpoint:
        return checkpoint
    folder = shards_folder(path)
    try:
        ranks = [read(f"{folder}/{name}")[TENSORS] for name in checkpoint[FILES]]
    except FileNotFoundError as error:
        raise UserError(f"A shard of {path} is missing. Copy {folder} too, whole.") from error

    def restore(value: Any) -> Any:
        if not _is_placeholder(value):
            return value
        index = value[_PLACEHOLDER]
        whole = torch.cat([parts[index] for parts in ranks], value["dim"])
        for parts in ranks:
            parts[index] = None  # or memory would hold everything twice
        return whole

    return _mapped({key: value for key, value in checkpoint.items() if key != FILES}, restore)


def _is_placeholder(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {_PLACEHOLDER, "dim"}


def _mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict) and not _is_placeholder(value):
        mapped = copy(value)  # which keeps a state dict's `_metadata`
        for key, each in value.items():
            mapped[key] = _mapped(each, function)
        return mapped
    if type(value) in (list, tuple):
        return type(value)(_mapped(each, function) for each in value)
    return function(value)

"""A module's `predict_step` on its own loaders, as rows of a table."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning_utilities import apply_to_collection

from lightning_lm.core.arguments import import_name, is_plain, made_plain
from lightning_lm.errors import UserError
from lightning_lm.plugins.lightning_internals import allow_positional_batch_size
from lightning_lm.run.hardware import gpu_settings
from lightning_lm.run.launch import launching
from lightning_lm.run.settings import EvaluationSettings
from lightning_lm.run.trained import module_and_data
from lightning_lm.run.trainer import make_trainer
from lightning_lm.store.folder import StoredModel

Row = dict[str, Any]


def _as_plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    plain = made_plain(apply_to_collection(value, torch.Tensor, torch.Tensor.tolist))
    if not is_plain(plain):
        raise UserError(
            f"A table cannot hold the {import_name(value)} of predict_step. Give tensors or text."
        )
    return plain


def _has_rows(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_rows, value.values()))
    return value.ndim > 0 if isinstance(value, torch.Tensor | np.ndarray) else isinstance(value, list | tuple)


def rows_of(output: Any) -> list[Row]:
    """A tensor or a list has an entry for each row, and a dict or a tuple has one for each column.

    A single value, such as the batch's loss, is repeated in each row.
    """
    if isinstance(output, tuple):
        names = getattr(output, "_fields", None) or [f"prediction_{n}" for n in range(len(output))]
        output = dict(zip(names, output, strict=True))
    if not isinstance(output, Mapping):
        entries = map(_as_plain, output if _has_rows(output) else [output])
        return [entry if isinstance(entry, dict) else {"prediction": entry} for entry in entries]
    output = {
        name: rows_of(column) if isinstance(column, Mapping) and _has_rows(column) else column
        for name, column in output.items()
    }
    lengths = {name: len(column) for name, column in output.items() if _has_rows(column)}
    if len(set(lengths.values())) > 1:
        raise UserError(f"The results of predict_step differ in their numbers of rows: {lengths}.")
    columns = {name: _as_plain(column) for name, column in output.items()}
    return [
        {str(name): column[row] if name in lengths else column for name, column in columns.items()}
        for row in range(max(lengths.values(), default=1))
    ]


class _RowWriter(Callback):
    def __init__(self, write: Callable[[list[Row]], None]) -> None:
        self.write, self.written = write, 0

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        source = {"dataloader_idx": dataloader_idx} if len(trainer.num_predict_batches) > 1 else {}
        rows = [] if outputs is None else [source | row for row in rows_of(outputs)]
        self.write(rows)
        self.written += len(rows)


def on_one_device(settings: EvaluationSettings) -> EvaluationSettings:
    devices = settings.hardware.devices
    first = devices[:1] if isinstance(devices, list) else 1
    return settings.replace(hardware=settings.hardware.replace(devices=first, num_nodes=1, strategy=None))


def predict(settings: EvaluationSettings, model: StoredModel, write: Callable[[list[Row]], None]) -> int:
    """On one device, so that the rows keep their order. Gives how many there were."""
    settings = on_one_device(settings)
    with launching(), gpu_settings(settings.hardware):
        module, data, restore = module_and_data(settings, model)
        trainer = make_trainer(settings, callbacks=[restore, writer := _RowWriter(write)])
        allow_positional_batch_size(trainer)
        trainer.predict(module, datamodule=data, return_predictions=False)
    return writer.written

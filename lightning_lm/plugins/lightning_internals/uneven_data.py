"""Training on ranks whose data ends at different steps."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from lightning.fabric.utilities.data import has_iterable_dataset, sized_len
from lightning.pytorch import Trainer
from lightning.pytorch.loops.fetchers import _PrefetchDataFetcher
from lightning.pytorch.strategies import Strategy

from lightning_lm.errors import UserError
from lightning_lm.plugins.lightning_internals import gather_objects


def even_out_training_data(trainer: Trainer) -> None:
    """Have each epoch last until the data of every rank has ended."""
    vars(trainer.fit_loop)["setup_data"] = partial(_set_up_evenly, trainer)


def _set_up_evenly(trainer: Trainer) -> None:
    fit, before = trainer.fit_loop, trainer.fit_loop._data_fetcher
    type(fit).setup_data(fit)
    fetcher = fit._data_fetcher
    if fetcher is before or type(fetcher) is not _PrefetchDataFetcher:
        return
    lengths = gather_objects(fit.max_batches)
    exact = all(  # a stream's length may be an estimate
        sized_len(loader) is not None and not has_iterable_dataset(loader)
        for loader in fetcher.combined_loader.flattened
    )
    if exact and min(lengths) == max(lengths):
        return
    fetcher.__class__ = _EvenFetcher
    vars(fetcher)["strategy"], fit.max_batches = trainer.strategy, max(lengths)
    if isinstance(trainer.val_check_interval, float) and 0 < fit.max_batches < math.inf:
        trainer.val_check_batch = max(1, int(fit.max_batches * trainer.val_check_interval))


class _EvenFetcher(_PrefetchDataFetcher):
    """Repeats its last batch for as long as another rank has data."""

    strategy: Strategy
    ranks_with_data = 0
    repeats = _ended = False
    _last: Any = None

    def __next__(self) -> Any:
        batch = None
        if not self._ended:
            with suppress(StopIteration):
                batch = self._last = super().__next__()
        self.repeats = batch is None
        self._ended = self.repeats or self.done
        votes = torch.tensor([not self.repeats, not self._ended], device=self.strategy.root_device)
        self.ranks_with_data, ranks_with_more = self.strategy.reduce(votes.int(), reduce_op="sum").tolist()
        self.done = not ranks_with_more
        if not self.ranks_with_data:
            raise StopIteration
        if self._last is None:
            raise UserError("This rank has no training data at all. Use fewer processes, or more shards.")
        return self._last

    def reset(self) -> None:
        super().reset()
        self._ended = False


def batch_is_repeated(trainer: Trainer) -> tuple[bool, int]:
    """Whether this rank's data has ended, and how many ranks still have some."""
    fetcher = trainer.fit_loop._data_fetcher
    if isinstance(fetcher, _EvenFetcher):
        return fetcher.repeats, fetcher.ranks_with_data
    return False, trainer.world_size

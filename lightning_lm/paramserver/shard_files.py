"""Having the shards write and read their own parts of a table."""

import logging
from typing import Any

import numpy as np

from lightning_lm.io import storage
from lightning_lm.io.parts import Parts, marker_in
from lightning_lm.paramserver.link import Link
from lightning_lm.paramserver.on_disk import OnDisk, copy_rows, write_rows
from lightning_lm.paramserver.spec import Spec

log = logging.getLogger(__name__)


class ShardFiles:
    """One worker uses this while no other writes to the table. `client` is that worker's end of it."""

    def __init__(self, link: Link, table: int, spec: Spec, client: Any) -> None:
        self._link, self._table, self._spec, self._client = link, table, spec, client
        #: Parts that hold the rows as they were after each shard's count of changes.
        self._last: tuple[list[int], Parts] | None = None

    def write(self, folder: str, with_updater: bool) -> Parts:
        changes = self._changes()
        if with_updater and self._last and self._last[0] == changes and not self._last[1].missing():
            return self._last[1].copied_to(folder)
        with marker_in(folder) as marker:
            shared = self._all_see(marker)
        if shared:
            parts = [
                part for own in self._ask("write_parts", self._table, folder, with_updater) for part in own
            ]
        else:
            parts = write_rows(self._client, self._spec, folder, with_updater)
        index = Parts(folder, self._spec.rows, parts)
        if with_updater:
            self._last = changes, index
        return index

    def read(self, stored: OnDisk) -> None:
        index = stored.index
        if not index.parts:
            return
        self._changes()
        self._client.forget()
        if self._all_see(storage.join(index.folder, min(index.files))):
            self._ask("read_parts", self._table, index)
        else:
            copy_rows(self._spec, stored, self._client)
        if index.is_whole():
            self._last = self._changes(), index

    def _changes(self) -> list[int]:
        self._client.row_bytes_on_shards(
            np.arange(min(self._link.shards, self._spec.rows))
        )  # waits for pushes
        return self._ask("changes", self._table)

    def _all_see(self, path: str) -> bool:
        if not (shared := all(self._ask("can_see", path))):
            log.info("Not every shard can reach %s, so its rows pass through here.", path.rpartition("/")[0])
        return shared

    def _ask(self, method: str, *arguments: Any) -> list[Any]:
        tickets = [self._link.call(shard, method, *arguments) for shard in range(self._link.shards)]
        return list(map(self._link.wait, tickets))

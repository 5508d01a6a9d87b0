"""Checking a file against its entry in a card."""

import hashlib
import os
from typing import IO, Any

from lightning_lm.errors import UserError

# We write SHA-256. The other two are what some publishers of weights give.
_KINDS = ("sha256", "md5", "git_blob")


def describe(content: bytes) -> dict[str, Any]:
    return {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}


def stated(entry: dict[str, Any], where: str) -> tuple[str, str]:
    """The kind and value of an entry's checksum."""
    for kind in _KINDS:
        if kind in entry:
            return kind, str(entry[kind])
    raise UserError(f"The card gives no checksum for {where}. Add its sha256.")


def matches(file: IO[bytes], entry: dict[str, Any], where: str) -> bool:
    kind, expected = stated(entry, where)
    digest = hashlib.new("sha1" if kind == "git_blob" else kind, usedforsecurity=False)
    if kind == "git_blob":
        digest.update(b"blob %d\0" % file.seek(0, os.SEEK_END))
    file.seek(0)
    while block := file.read(1 << 20):
        digest.update(block)
    return digest.hexdigest() == expected

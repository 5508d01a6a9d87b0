"""The bytes of one input, whatever holds them: a file, a URL or a pipe, compressed or not."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import IO, Any

from lightning_lm.errors import UserError, import_extra
from lightning_lm.io import storage
from lightning_lm.io.sources import STDIN, is_hidden

_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|zip)$")


def extension(location: str) -> str:
    """The extension under any compression: ".csv" for "Reviews.CSV.gz"."""
    path = location.partition("?")[0] if location.startswith(("http://", "https://")) else location
    return os.path.splitext(_COMPRESSED.sub("", path.lower()))[1]


def fingerprint(location: str) -> str:
    """A string that changes whenever the file does."""
    if storage.is_url(location):
        fs, path = storage.filesystem(location)
        return str(sorted(fs.info(path).items()))  # Not `ukey`: over HTTP that never changes.
    # The change time also catches an edit that keeps the size and puts the modification time back.
    status = os.stat(location)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Input:
    """One file that can be read any number of times. A pipe is first copied to a temporary file."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.name = "standard input" if location == STDIN else location
        self._path = location
        storage.announce_read("/dev/stdin" if location == STDIN else location)
        if location == STDIN:
            self._spool(getattr(sys.stdin, "buffer", None) or io.BytesIO(sys.stdin.read().encode()))
        elif not storage.is_url(location) and not os.path.isfile(location):
            with self._errors(), open(location, "rb") as pipe:
                self._spool(pipe)
        self.extension = extension(location)

    def _spool(self, pipe: IO[bytes]) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="lightning-lm-")
        weakref.finalize(self, os.unlink, self._path)
        with storage.on_temporary_disk(), open(descriptor, "wb") as file:
            shutil.copyfileobj(pipe, file)

    def fingerprint(self) -> str:
        # A small file is hashed: it can be rewritten within one tick of the file system's clock.
        if self._path == self.location and (
            storage.is_url(self._path) or os.path.getsize(self._path) > 1 << 20
        ):
            return fingerprint(self.location)
        with self._errors(), open(self._path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @cached_property
    def head(self) -> bytes:
        with self.open() as file:
            return file.read(2048)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The content, decompressed according to its first bytes rather than its name."""
        with self._errors(), ExitStack() as stack:
            magic = self._magic
            file: Any = stack.enter_context(self._open_raw())
            if magic.startswith(b"\x1f\x8b"):
                file = gzip.GzipFile(fileobj=file)
            elif re.match(rb"BZh[1-9](1AY&SY|\x17rE8P)", magic):
                file = bz2.BZ2File(file)
            elif magic.startswith(b"\xfd7zXZ\0"):
                file = lzma.LZMAFile(file)  # noqa: SIM115
            elif magic.startswith(b"\x28\xb5\x2f\xfd"):
                file = import_extra("pyarrow", "parquet").CompressedInputStream(file, "zstd")
            elif magic.startswith(b"PK\3\4"):
                file = self._zip_member(file)
            yield stack.enter_context(file)

    def _open_raw(self) -> IO[bytes]:
        return storage.open_binary(self._path) if storage.is_url(self._path) else open(self._path, "rb")

    @cached_property
    def _magic(self) -> bytes:
        with self._open_raw() as file:
            return file.read(10)

    def _zip_member(self, file: IO[bytes]) -> IO[bytes]:
        archive = zipfile.ZipFile(file)
        if "[Content_Types].xml" in archive.namelist():  # An Office file, not an archive of data.
            file.seek(0)
            return file
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not any(map(is_hidden, member.filename.split("/")))
        ]
        if len(members) != 1 or members[0].flag_bits & 1:
            holds = "an encrypted file" if len(members) == 1 else f"{len(members)} files"
            raise UserError(f"{self.name} holds {holds}. Unpack it and name the file or folder to read.")
        self.extension = extension(members[0].filename)
        return archive.open(members[0])

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            if reason := getattr(error, "strerror", None):
                raise UserError(f"Cannot read {self.name}: {reason}.") from error
            raise UserError(f"{self.name} is damaged or cut short ({error}). Copy it again.") from error

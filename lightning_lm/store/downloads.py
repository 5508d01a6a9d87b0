"""Files that a card points to: fetched once, checked, and cached for use offline."""

import hashlib
import json
import logging
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.store import checksums
from lightning_lm.store.card import Card

log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 60


def fetch_files(card: Card, card_folder: str) -> str:
    """A local folder with every file of the card. A file without a URL is taken from beside the card."""
    from filelock import FileLock

    sums = {name: checksums.stated(entry, name) for name, entry in card.files.items()}
    key = hashlib.sha256(json.dumps(sums, sort_keys=True).encode()).hexdigest()[:32]
    folder = storage.cache_home() / "downloads" / key
    if all(_is_whole(folder / name, entry) for name, entry in card.files.items()):
        return str(folder)  # without a lock, since an image may come with its models in a read-only cache
    folder = storage.cache_folder("downloads") / key
    with FileLock(f"{folder}.lock"):
        for leftover in folder.glob(f".*{storage.PARTIAL}"):
            leftover.unlink()
        for name, entry in card.files.items():
            if not _is_whole(folder / name, entry):
                _fetch(entry.get("url") or storage.join(card_folder, name), entry, folder / name)
    return str(folder)


def _is_whole(path: Path, entry: dict[str, Any]) -> bool:
    if not path.exists():
        return False
    with open(path, "rb") as file:
        return checksums.matches(file, entry, path.name)


def _fetch(url: str, entry: dict[str, Any], target: Path) -> None:
    log.info("Downloading %s", url)
    try:
        with storage.atomic_file(target) as file:
            if "member" in entry:
                with tempfile.TemporaryFile(dir=target.parent) as archive:
                    _copy(url, archive)
                    with zipfile.ZipFile(archive) as zipped, zipped.open(entry["member"]) as member:
                        shutil.copyfileobj(member, file)
            else:
                _copy(url, file)
            if not checksums.matches(file, entry, url):
                raise UserError(
                    f"{url} does not match the checksum in the card. Nothing was kept; try again."
                )
    except (OSError, zipfile.BadZipFile, KeyError) as error:
        raise UserError(
            f"Could not download {url}: {error}. Try again, or fetch it yourself and save it"
            f"{' unzipped' if 'member' in entry else ''} as {target}"
        ) from error


def _copy(url: str, file: IO[bytes]) -> None:
    from pooch import HTTPDownloader

    if url.startswith(("http://", "https://")):
        HTTPDownloader(progressbar=True, chunk_size=1 << 18, timeout=TIMEOUT_SECONDS)(url, file, None)
    else:
        with storage.open_binary(url) as source:
            shutil.copyfileobj(source, file)

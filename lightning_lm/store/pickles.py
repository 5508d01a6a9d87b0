"""Reading `torch.save` files without running their code, unless the user trusts it."""

import argparse
import io
import os
import pickle
import re
import sys
import warnings
import zipfile
from functools import partial
from typing import IO, Any

import numpy as np
import torch

from lightning_lm import checkpoint_shards
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.storage import Location
from lightning_lm.store.large_tables import find_checkpoint_parts


def _allowed() -> list[Any]:
    """Beyond torch's own list: the option namespaces and NumPy numbers that old scripts saved."""
    rebuilders = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.zeros(0).__reduce__()[0]}
    numbers = {type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"}
    spellings = [
        (function, f"numpy.{core}.multiarray.{name}")
        for name, function in rebuilders.items()
        for core in ("core", "_core")
    ]
    return [argparse.Namespace, np.ndarray, np.dtype, *numbers, *spellings]


def _check_intact(file: IO[bytes], location: Location) -> None:
    """torch writes a CRC-32 for each tensor, and never reads it."""
    try:
        with zipfile.ZipFile(file) as archive:
            intact = archive.testzip() is None
    except zipfile.BadZipFile:
        intact = False
    if not intact:
        raise UserError(f"{location} is damaged: it does not match its own checksums.")


def is_torch_file(location: Location) -> bool:
    """Whether a file is for `read_pickle`: a pickle that is not gensim's, or a zip file around one."""
    with storage.open_binary(location) as file:
        start = file.read(32)
        if not start.startswith(b"PK\3\4"):
            return start.startswith(b"\x80") and b"gensim." not in start
        try:
            return any(name.endswith("data.pkl") for name in zipfile.ZipFile(file).namelist())
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            return True  # It is damaged, which `read_pickle` reports.


def read_pickle(location: Location, trust_code: bool = False) -> Any:
    if trust_code and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # where a user's classes are
    with storage.open_binary(location) as file:
        source = io.BytesIO(file.read()) if storage.is_url(location) else file
        try:
            with torch.serialization.safe_globals(_allowed()), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                content = torch.load(source, map_location="cpu", weights_only=not trust_code)
        except MemoryError:
            raise
        except Exception as error:  # a damaged pickle can fail in nearly any way
            refused = re.search(r"GLOBAL (\S+)", str(error))
            if isinstance(error, pickle.UnpicklingError) and refused:
                raise UserError(
                    f"{location} holds a pickled {refused[1]}, and loading it could run code. If you trust "
                    "the file, add trust_code=true. For init_from, save only its state dict."
                ) from error
            if trust_code and isinstance(error, ImportError | AttributeError):
                raise UserError(f"{location} needs code that is not here: {error}") from error
            raise UserError(
                f"{location} is not a PyTorch checkpoint, or it is cut short. If you downloaded it, check "
                "that the download finished and did not save a web page."
            ) from error
        # Other programs may have saved without checksums.
        if isinstance(content, dict) and any(str(key).startswith("lightning_lm_") for key in content):
            _check_intact(source, location)
        if isinstance(content, dict):
            find_checkpoint_parts(content, location)
            return checkpoint_shards.join(content, location, partial(read_pickle, trust_code=trust_code))
        return content

"""Models of the Hugging Face Hub."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.store.card import CARD, Card


def fetch_from_hub(name: str) -> str:
    """A local folder with the weights, config and vocabulary of OWNER/NAME or OWNER/NAME@REVISION."""
    from huggingface_hub import errors

    repository, _, revision = name.partition("@")
    log_in = "log in with `hf auth login`, or set HF_TOKEN"
    try:
        return _snapshot(repository, revision or None)
    except UserError:
        raise
    except errors.GatedRepoError as error:
        raise UserError(
            f"{repository} is gated. Accept its terms on its page of the Hugging Face Hub, and then {log_in}."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise UserError(
            f"The Hugging Face Hub shows no model {repository}. Check the name. If it is private, {log_in}."
        ) from error
    except errors.CachedRepoTreeNotFoundError as error:
        raise UserError(
            f"The Hub cannot be reached, and the cached copy of {repository} may lack files that change its "
            "results, such as modules.json. Load it once with a connection, or give its folder as a path."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise UserError(f"{repository} has no branch, tag or commit '{revision or 'main'}'.") from error
    except Exception as error:  # the Hub client's errors share no base class
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"Could not get {name} from the Hugging Face Hub: {reason} Check the name and the "
            "connection, or download the model and give its folder."
        ) from error


def _late_progress_bar() -> type:
    """The client draws its bars even for files in its cache. These appear only once it has taken a while."""
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options, delay=2)

        def display(self, *arguments: Any, **options: Any) -> bool:
            return self.format_dict["elapsed"] > self.delay and super().display(*arguments, **options)

    return LateBar


def _snapshot(repository: str, revision: str | None) -> str:
    """A repository may hold its weights in several formats. Only one is fetched."""
    from huggingface_hub import get_cached_repo_tree, snapshot_download

    download = partial(snapshot_download, repository, revision=revision, tqdm_class=_late_progress_bar())
    patterns = [CARD, "*.json", "*.safetensors", "*.model", "*.txt"]
    folder = Path(download(allow_patterns=patterns, ignore_patterns=["*/*"]))
    if (folder / CARD).exists():
        card = Card.from_yaml((folder / CARD).read_bytes(), f"hf:{repository}")
        return download(allow_patterns=[*card.files, "tables/*.npy"])
    with suppress(FileNotFoundError):  # It only names the licence: offline, a cache may lack it.
        download(allow_patterns=["README.md"])
    if (folder / "modules.json").exists():  # sentence-transformers keeps its modules in folders
        download(allow_patterns=["*Pooling/config.json", "*Dense/*"])
    else:  # Offline, the client vouches for a snapshot only where it has the list of the repository's files.
        get_cached_repo_tree(repository, revision=revision)
    if not any(folder.glob("model*.safetensors")):
        download(allow_patterns=["pytorch_model.bin", "pytorch_model-*-of-*.bin"])
        if not any(folder.glob("*.bin")):
            download(allow_patterns=["*.onnx"], ignore_patterns=["*/*"])
    return str(folder)

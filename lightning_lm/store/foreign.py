"""Other programs' checkpoints: each family's converter is asked in turn."""

from functools import cached_property
from typing import Any

from lightning_lm.errors import UserError, unknown
from lightning_lm.io import storage
from lightning_lm.signatures import keywords
from lightning_lm.store.card import Card
from lightning_lm.store.families import FAMILIES, PLAIN_FAMILY
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.pickles import is_torch_file, read_pickle
from lightning_lm.store.readme import README, stated_license


class Foreign:
    """A file or folder of unknown origin, opened at most once.

    A converter is `convert(source, *, its_options) -> StoredModel | None`; None means "not mine".
    """

    def __init__(self, location: str, trust_code: bool = False) -> None:
        self.location, self.trust_code = location, trust_code

    @cached_property
    def names(self) -> list[str]:
        """What the folder holds; nothing for a file."""
        return storage.names_in(self.location)

    @cached_property
    def pickled(self) -> Any:
        """The content of a `torch.save` file; None for a folder or another kind of file."""
        if storage.is_folder(self.location) or not is_torch_file(self.location):
            return None
        return read_pickle(self.location, self.trust_code)


def convert_foreign(source: Foreign, **options: Any) -> StoredModel:
    for family in FAMILIES.values():
        convert = family.part("convert")
        if convert is None:
            continue
        accepted = (keywords(convert) or set(options)) - {"source"}
        model = convert(source, **{name: options[name] for name in options.keys() & accepted})
        if model is None:
            continue
        if unused := sorted(options.keys() - accepted):
            raise unknown("option for this kind of checkpoint", unused[0], accepted)
        if README in source.names:
            model.card.license = model.card.license or stated_license(source.location)
        return model
    if (
        isinstance(source.pickled, dict)
        and {"pytorch-lightning_version", "state_dict"} <= source.pickled.keys()
    ):
        given = source.pickled.get("hyper_parameters", {})
        arguments = {name: value for name, value in given.items() if not name.startswith("_")}
        return StoredModel(Card(PLAIN_FAMILY, arguments), dict(source.pickled["state_dict"]))
    raise UserError(
        f"{source.location} is not a model folder, a run folder or a checkpoint of a kind that lightning-lm "
        "reads. If you downloaded it, check that the download finished and did not save a web page."
    )

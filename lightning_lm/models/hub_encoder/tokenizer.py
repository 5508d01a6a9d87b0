"""A Hub model's tokenizer, from its `tokenizer.json`, which is data and names no code."""

import json
from collections.abc import Mapping
from typing import Any, Self

from lightning_lm.errors import import_extra
from lightning_lm.tasks.classification.tokens import CONTROL, Tokenizer, Tokens


class HubTokenizer(Tokenizer):
    def __init__(self, definition: bytes, pad_id: int, **limits: Any) -> None:
        super().__init__(**limits)
        self.pad_id = pad_id
        self.backend = import_extra("tokenizers", "hf").Tokenizer.from_buffer(definition)
        self.backend.no_truncation()
        self.backend.no_padding()

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """From a card's or a module's arguments."""
        limits = {name: arguments[name] for name in ("max_length", "truncation") if name in arguments}
        return cls(arguments["tokenizer"], json.loads(arguments["config"])["pad_token_id"], **limits)

    def tokens(self, first: str, second: str | None) -> Tokens:
        # A "[SEP]" in a user's text stays text. The flag is lost in a pickle, so it is set for each row.
        self.backend.encode_special_tokens = True
        row = self.backend.encode(first, second)
        return Tokens(row.ids, row.type_ids, [CONTROL if side is None else side for side in row.sequence_ids])

"""A Hub model's tokenizer, from its `tokenizer.json`, which is data and names no code."""

import json
from collections.abc import Mapping
from typing import Any, Self

from lightning_lm.errors import import_extra
from lightning_lm.tasks.classification.tokens import CONTROL, Tokenizer, Tokens

#: The key of the stored config that holds what is put before every text.
PROMPT_KEY = "sentence_prompt"


class HubTokenizer(Tokenizer):
    def __init__(self, definition: bytes, pad_id: int, prompt: str = "", **limits: Any) -> None:
        super().__init__(**limits)
        self.pad_id, self.prompt = pad_id, prompt
        self.backend = import_extra("tokenizers", "hf").Tokenizer.from_buffer(definition)
        self.backend.no_truncation()
        self.backend.no_padding()

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """From a card's or a module's arguments."""
        limits = {name: arguments[name] for name in ("max_length", "truncation") if name in arguments}
        config = json.loads(arguments["config"])
        return cls(arguments["tokenizer"], config["pad_token_id"], config.get(PROMPT_KEY, ""), **limits)

    def tokens(self, first: str, second: str | None) -> Tokens:
        # A "[SEP]" in a user's text stays text. The flag is lost in a pickle, so it is set for each row.
        self.backend.encode_special_tokens = True
        row = self.backend.encode(self.prompt + first, second)
        return Tokens(row.ids, row.type_ids, [CONTROL if side is None else side for side in row.sequence_ids])

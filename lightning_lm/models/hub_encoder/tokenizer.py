"""A Hub model's tokenizer, from its `tokenizer.json`, which is data and names no code."""

from lightning_lm.errors import import_extra
from lightning_lm.models.hub_encoder.settings import HubSettings
from lightning_lm.tasks.classification.tokens import CONTROL, Tokenizer, Tokens

#: The key of the stored config that holds what is put before every text.
PROMPT_KEY = "sentence_prompt"


def _lowered(text: str) -> str:
    return text.lower() if sum(map(str.isupper, text)) > sum(map(str.islower, text)) else text


def lowering_capitals(tokenizer: bytes) -> bytes:
    """A `tokenizer.json` that itself lowers the Latin, Greek and Cyrillic of a text that is all capitals.

    Its steps can neither count nor branch. So the first marks such a text at its end, with a code point that
    Unicode keeps for this use, and each letter is lowered where the mark follows.
    """
    library, mark = import_extra("tokenizers", "hf"), "\uffff"
    letters = filter(str.isupper, map(chr, range(0x500)))
    rules = {r"\A\P{Ll}+\K\z": mark, **{f"{c}(?=[^{mark}]*+{mark})": c.lower() for c in letters}, mark: ""}
    steps = [library.normalizers.Replace(library.Regex(old), new) for old, new in rules.items()]
    backend = library.Tokenizer.from_buffer(tokenizer)
    backend.normalizer = library.normalizers.Sequence([*steps, *filter(None, [backend.normalizer])])
    return backend.to_str().encode()


class HubTokenizer(Tokenizer):
    def __init__(self, settings: HubSettings) -> None:
        super().__init__(settings)
        config = settings.encoder_config
        self.pad_id, self.prompt = config["pad_token_id"], config.get(PROMPT_KEY, "")
        self.lower_capitals = settings.lower_capitals
        self.backend = import_extra("tokenizers", "hf").Tokenizer.from_buffer(settings.tokenizer)
        self.backend.no_truncation()
        self.backend.no_padding()

    def tokens(self, first: str, second: str | None) -> Tokens:
        if self.lower_capitals:
            first, second = _lowered(first), second and _lowered(second)
        # A "[SEP]" in a user's text stays text. The flag is lost in a pickle, so it is set for each row.
        self.backend.encode_special_tokens = True
        row = self.backend.encode(self.prompt + first, second)
        return Tokens(row.ids, row.type_ids, [CONTROL if side is None else side for side in row.sequence_ids])

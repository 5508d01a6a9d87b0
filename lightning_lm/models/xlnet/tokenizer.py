"""XLNet's token ids, by the original program's rules, and training a vocabulary for them."""

import io
import logging
import unicodedata
from collections.abc import Sequence

import sentencepiece

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.storage import Location
from lightning_lm.models.xlnet.settings import VOCABULARY, XLNetSettings
from lightning_lm.tasks.classification.tokens import CONTROL, Tokenizer, Tokens

log = logging.getLogger(__name__)
WORD_START = "▁"
CLS_SEGMENT = 2
#: A vocabulary is trained on about this many characters. More take longer and change little.
TRAINING_CHARACTERS = 8_000_000


def preprocess(text: str, lowercase: bool) -> str:
    text = " ".join(text.split()).replace("``", '"').replace("''", '"')
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return text.lower() if lowercase else text


def read_vocabulary(tokenizer: bytes | Location | None) -> bytes:
    """The content of a SentencePiece model, given as such, or by its file or folder."""
    if tokenizer is None:
        raise UserError(f"This XLNet has no {VOCABULARY}. Give its path as model.tokenizer=.")
    if isinstance(tokenizer, bytes):
        return tokenizer
    path = storage.join(tokenizer, VOCABULARY) if storage.is_folder(tokenizer) else tokenizer
    if not storage.exists(path):
        raise UserError(f"The tokenizer {path} does not exist. Give the model's {VOCABULARY}.")
    return storage.read_bytes(path)


def read_pieces(vocabulary: bytes) -> sentencepiece.SentencePieceProcessor:
    pieces = sentencepiece.SentencePieceProcessor()
    try:
        pieces.LoadFromSerializedProto(vocabulary)
    except RuntimeError as error:
        raise UserError(f"The tokenizer is not a SentencePiece model. Give a {VOCABULARY}.") from error
    return pieces


class XLNetTokenizer(Tokenizer):
    """One text is `A sep cls` and a pair is `A sep B sep cls`."""

    pad_segment, pads_left = 4, True

    def __init__(self, settings: XLNetSettings) -> None:
        super().__init__(settings)
        self.lowercase, self.pieces = settings.lowercase, read_pieces(read_vocabulary(settings.tokenizer))
        if len(self.pieces) > settings.vocab_size:
            raise UserError(
                f"The tokenizer has {len(self.pieces):,} pieces, and the model's vocab_size is "
                f"{settings.vocab_size:,}. Give the {VOCABULARY} that these weights were trained with."
            )
        self.cls_id, self.sep_id, self.pad_id = self.pieces.piece_to_id(["<cls>", "<sep>", "<pad>"])
        if self.pieces.unk_id() in (self.cls_id, self.sep_id, self.pad_id):
            raise UserError(f"The tokenizer lacks <cls>, <sep> or <pad>. Give an XLNet's {VOCABULARY}.")
        self._replacements = {
            number: self._comma_apart(piece)
            for number, piece in enumerate(self.pieces.id_to_piece(list(range(len(self.pieces)))))
            if piece.endswith(",") and piece[-2:-1].isdigit()
        }

    def _comma_apart(self, piece: str) -> list[int]:
        """A piece such as "9," as the number's own pieces and a comma, with no new start of a word."""
        first, *rest = self.pieces.encode(piece[:-1].replace(WORD_START, ""), out_type=str)
        first = first if piece.startswith(WORD_START) else first.removeprefix(WORD_START)
        return self.pieces.piece_to_id([*filter(None, [first]), *rest, ","])

    def piece_texts(self) -> list[str]:
        """Each piece as a text of its own, in the order of the ids."""
        pieces = self.pieces.id_to_piece(list(range(len(self.pieces))))
        return [piece.removeprefix(WORD_START) or piece for piece in pieces]

    def ids(self, text: str) -> list[int]:
        ids = self.pieces.encode(preprocess(text, self.lowercase))
        if self._replacements.keys().isdisjoint(ids):
            return ids
        return [part for number in ids for part in self._replacements.get(number, (number,))]

    def tokens(self, first: str, second: str | None) -> Tokens:
        ids, segments, sides = [], [], []
        for side, text in enumerate((first, second or "")):
            if (own := self.ids(text)) or side == 0:
                ids += [*own, self.sep_id]
                segments += [side] * (len(own) + 1)
                sides += [side] * len(own) + [CONTROL]
        return Tokens([*ids, self.cls_id], [*segments, CLS_SEGMENT], [*sides, CONTROL])


def train_vocabulary(texts: Sequence[str], size: int, lowercase: bool) -> bytes:
    """A unigram model of at most `size` pieces, with XLNet's control ids. It is deterministic."""
    stride = 1 + sum(map(len, texts)) // TRAINING_CHARACTERS
    sample = (texts[row].encode(errors="replace").decode() for row in range(0, len(texts), stride))
    words = [word for text in sample for word in preprocess(text, lowercase).split()]
    if not words:
        raise UserError("The training texts are empty, so there is no vocabulary to learn.")
    log.info("Training a vocabulary of up to %s pieces on %s words.", f"{size:,}", f"{len(words):,}")
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(" ".join(words[start : start + 50]) for start in range(0, len(words), 50)),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            max_sentence_length=1 << 20,  # bytes; a script without spaces makes long "words"
            control_symbols=["<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"],
            num_threads=1,  # sums in another order could rank the pieces differently on each process
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        reason = str(error).rpartition("] ")[2].partition(" Increase")[0]
        raise UserError(f"No vocabulary could be trained: {reason} Raise model.vocab_size.") from error
    return model.getvalue()

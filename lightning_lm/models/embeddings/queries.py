"""Reading a query such as "king - man + woman"."""

import re
from collections.abc import Container

from lightning_lm.errors import UserError
from lightning_lm.tasks.words.corpus import WordTokenizer

_SIGNS = {"+": 1, "-": -1}
_HYPHEN = re.compile(r"\w-\w")
_MOST_PARTS = 12  # of one word, between and including its hyphens


class QueryReader:
    """A known word such as "x-ray" or "c++" is never taken apart.

    Any other hyphen is a minus at either end of a word, or where the query has a plus that touches a word.
    Otherwise it is ambiguous: refused beside other signs, and else read as a space and noted in `doubts`.
    """

    def __init__(self, known: Container[str], tokenizer: WordTokenizer) -> None:
        self.known, self.tokenizer = known, tokenizer
        self.doubts: list[str] = []

    def terms(self, text: str) -> list[tuple[str, int]]:
        """Each word with its sign. Words with no sign between them share the one before them."""
        groups: list[tuple[list[str], int]] = [([], 1)]
        for piece in self._pieces(text.replace("\u2212", "-").split()):
            if piece in _SIGNS:
                groups.append(([], _SIGNS[piece]))
            else:
                groups[-1][0].append(piece)
        terms = []
        for group, sign in groups:
            if phrase := self._word(" ".join(group)):
                terms.append((phrase, sign))
            else:
                terms += [(word, sign) for piece in group for word in self._words(piece, len(groups) > 1)]
        if terms:
            return terms
        if sign_alone := self._word(text.strip()):
            return [(sign_alone, 1)]
        raise UserError("The text has no word.")

    def _word(self, text: str) -> str | None:
        if text not in self.known and self.tokenizer.lowercase:
            text = text.lower()
        return text if text in self.known else None

    def _pieces(self, chunks: list[str]) -> list[str]:
        is_tight = any("+" in chunk and chunk != "+" and not self._word(chunk) for chunk in chunks)
        pieces: list[str] = []
        for chunk in chunks:
            if self._word(chunk):
                pieces.append(chunk)
            elif is_tight:
                pieces += self._cut(chunk)
            else:
                pieces += filter(None, re.split(r"(^-\b|\b-$)", chunk))
        return pieces

    def _cut(self, chunk: str) -> list[str]:
        """The longest known word wins: "x-ray-bone" is "x-ray", "-" and "bone"."""
        parts, pieces = re.findall(r"[+-]|[^+-]+", chunk), []
        while parts:
            length = 1
            for longer in range(2, min(len(parts), _MOST_PARTS) + 1):
                ends_here = longer == len(parts) or parts[longer] in _SIGNS
                if parts[0] not in _SIGNS and ends_here and self._word("".join(parts[:longer])):
                    length = longer
            pieces.append("".join(parts[:length]))
            del parts[:length]
        return pieces

    def _words(self, piece: str, beside_signs: bool) -> list[str]:
        if word := self._word(piece):
            return [word]
        words = self.tokenizer(piece)
        if len(words) > 1 and _HYPHEN.search(piece):
            advice = f"Write {piece.replace('-', ' - ')!r} to subtract, or {' '.join(words)!r} to add."
            if beside_signs:
                raise UserError(f"The hyphen in {piece!r} could be a minus. {advice}")
            self.doubts.append(f"The words of {piece!r} were added. {advice}")
        return words

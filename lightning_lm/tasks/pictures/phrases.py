"""What lines say: prose, headings, receipts, forms and code, with prices, dates and serial numbers."""

import calendar
import random
import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from lightning_lm.tasks.pictures.charset import Charset
from lightning_lm.tasks.pictures.vocabulary import TextSampler

# In a form, 9 is a digit, A a capital, X either, h a hex digit, w a word, M a month and $ a currency sign.
PRICES = (
    *("$9.99", "$99.99", "$99.99", "$999.99", "$99", "$999", "$9,999.99", "$9,999", "-$99.99", "$ 99.99"),
    *("9.99", "99.99", "999.99", "-99.99", "9,99 $", "99,99$", "9.999,99 $", "99¢", "(99.99)", "9,999.99"),
)
DATES = (
    *("99/99/2099", "99.99.2099", "2099-99-99", "9/99/99", "99 M 2099", "M 99, 1999", "9 M", "M 2099"),
    *("99:99", "9:99", "99:99:99", "9:99 pm", "1999–2099", "1999", "2099"),
)
QUANTITIES = (
    *("9", "9", "99", "99", "999", "9999", "9.9", "99.9", "99%", "9.9%", "99,999", "9/9", "9x", "9 × 99"),
    *("99 kg", "999g", "999 ml", "99.9 GB", "9 km", "99°C", "99 m²", "9 m³", "±9.9", "9½", "9¼", "9¾"),
    *("99 µm", "99 ÷ 9", "§ 99", "© 2099", "w®", "w™", "#9999", "No. 99", "9th", "v9.9.99", "9 + 9 = 99"),
)
SERIALS = (
    *("AA-9999", "AAA 999", "AA99 AAA", "XXXXXXXX", "XXXX-XXXX-XXXX", "A9999999", "9999 9999 9999", "A9"),
    *("999999999999", "hhhhhhhh", "S/N: XXXXXXXXXX", "AAA-2099-9999", "999.999.9.99", "(999) 999-9999"),
    *("+99 999 999999", "AA", "AAA", "AAAA", "****9999"),
)
CODE = (
    *("w@w.com", "w.w@w.org", "https://w.com/w", "w.pdf", "w_w.txt", "/w/w", "C:\\w\\w", "w(w)", "w[9]"),
    *("{w}", "<w>", "w=9", "w = w;", "@w", "#w", "~/w", "`w`", "w|w", "w^9", "--w", "w->w", "*w*", "w?w=9&w"),
)
MARKS = (
    *(
        ["{},"] * 12
        + ["{}."] * 10
        + ["{}:", "{}'s", "({})"] * 3
        + ["{}!", "{}?", '"{}"', "{} -", "{}-{}"] * 2
    ),
    *("{};", "{}...", "'{}'", "{} &", "{}/{}", "[{}]", "{}'t", "{}’s", "“{}”", "‘{}’", "„{}“", "«{}»"),
    *("{} –", "{} —", "• {}", "{} ·", "{} |", "¿{}?", "¡{}!", "{} >", "{}*", "{} +"),
)
CURRENCIES = "$$$$$€€€€££££¥¥₹₽₩"
#: Letters that Unicode does not take apart, by the plain letter that each replaces.
UNSPLIT = {"a": "æ", "d": "đð", "i": "ı", "l": "ł", "o": "øœ", "s": "ß", "t": "þ"}
COMMON_ACCENTED = "éééèêàáâãäåçíñóôöúüßøłąęśżčšžěř"


class PhraseSampler(TextSampler):
    """`sample` gives a word or a figure, and `tokens` the parts of a line."""

    def __init__(self, charset: Charset, counts: Counter[str], characters: Iterable[str]) -> None:
        super().__init__(charset, counts, characters, power=0.55)
        for pool in (self._characters, self._letters):  # Most random strings are ASCII.
            pool += 8 * [character for character in pool if character.isascii()]
        self._accented: dict[str, list[str]] = defaultdict(list)
        for letter in filter(str.islower, charset.characters):
            plain = next((p for p, own in UNSPLIT.items() if letter in own), None)
            plain = plain or unicodedata.normalize("NFD", letter)[0]
            if plain != letter:
                self._accented[plain] += [letter] * (1 + 2 * COMMON_ACCENTED.count(letter))

    def _word(self, rng: random.Random, accents: float = 0) -> str:
        if not self.words:
            return "".join(rng.choices(self._letters, k=rng.randint(1, 8)))
        (word,) = rng.choices(self.words, cum_weights=self._weights)
        if not accents:
            return word
        return "".join(
            rng.choice(self._accented[c]) if c in self._accented and rng.random() < accents else c
            for c in word
        )

    def _fill(self, form: str, rng: random.Random) -> str:
        def one(found: re.Match[str]) -> str:
            match found[0]:
                case "20" | "19":
                    return found[0]
                case "w":
                    return self._word(rng)
                case "M":
                    return rng.choice((calendar.month_name, calendar.month_abbr))[rng.randint(1, 12)]
            digits, capitals = string.digits, string.ascii_uppercase
            pools = {"9": "0" + digits, "A": capitals, "X": capitals + 2 * digits, "h": digits + "abcdef"}
            return rng.choice(pools.get(found[0], CURRENCIES))

        return re.sub(r"20|19|[9AXwM$]|(?<![a-z9])h(?!t)|(?<=h)h", one, form)

    def figure(self, rng: random.Random) -> str:
        (forms,) = rng.choices((PRICES, DATES, QUANTITIES, SERIALS, CODE), (3, 2, 3, 2, 1))
        return self._fill(rng.choice(forms), rng)

    def _propose(self, rng: random.Random) -> str:
        kind = rng.random()
        if kind < 0.07:
            return self.figure(rng)
        if kind < 0.12:
            return rng.choice((str.upper, str.capitalize, str.lower))(self._word(rng, accents=0.3))
        return super()._propose(rng)

    def tokens(self, rng: random.Random) -> Iterator[str]:
        """Without end. A line keeps to one manner: its case, and its shares of figures, marks and accents."""
        figures, marks = rng.choice(((0, 0.05), (0.05, 0.15), (0.05, 0.2), (0.15, 0.3), (0.5, 0.15)))
        case = rng.choice((str, str, str, str, str.capitalize, str.upper))
        accents = rng.choice((0, 0, 0, 0.25))
        starts = rng.random() < 0.7
        while True:
            if rng.random() < figures:
                token = self.figure(rng) if rng.random() < 0.85 else self._fill(rng.choice(CODE), rng)
            else:
                token = self._word(rng, accents)
                if rng.random() < 0.25 and self.words:  # Short words make up much of any text.
                    token = self.words[int(min(len(self.words), 150) * rng.random() ** 2)]
                token = case(token.capitalize() if starts or rng.random() < 0.08 else token)
                if rng.random() < marks:
                    token = rng.choice(MARKS).format(token, case(self._word(rng)))
            token = self._charset.spell(token)
            if not self._charset.missing(token):
                starts = token.endswith((".", "!", "?"))
                yield token

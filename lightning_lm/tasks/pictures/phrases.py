"""What lines say: prose, headings, receipts, forms and code, with prices, dates and serial numbers."""

import calendar
import random
import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from lightning_lm.tasks.pictures.charset import Charset
from lightning_lm.tasks.pictures.vocabulary import TextSampler

# In a form, 9 is a digit, 8 one that is not 0, A a capital, X either, h a hex digit, L a character that looks
# like another, w a word, M a month, $ a currency sign and ¤ a currency's letters.
PRICES = (
    *("$9.99", "$89.99", "$89.99", "$899.99", "$89", "$899", "$8,999.99", "$8,999", "-$89.99", "$ 89.99"),
    *(("9.99", "9.90", "89.99", "89.90", "89.00", "899.99", "899.00", "0.00", "0.99", "8,999.99") * 2),
    *("-89.99", "-0.99", "9,99 $", "89,99$", "9,99", "8.999,99 $", "8 999,00", "89¢", "(89.99)", "9.99-"),
    *("¤ 89.99", "¤9.90", "899.00 ¤", "9.99 A", "89.90 AA", "@9.99", "*89.99", "9.999", "8,999,000", ".99"),
)
DATES = (
    *("19/09/2099", "29.19.2099", "2099-09-99", "9/99/99", "99 M 2099", "M 99, 1999", "9 M", "M 2099"),
    *("99:99", "9:99", "09:99:99", "9:99 pm", "1999–2099", "1999", "2099", "09-09-99", "09/M/2099"),
)
QUANTITIES = (
    *("9", "9", "99", "99", "999", "9999", "9.9", "99.9", "99%", "9.9%", "99,999", "9/9", "9x", "9 × 99"),
    *("99 kg", "999g", "999 ml", "99.9 GB", "9 km", "99°C", "99 m²", "9 m³", "±9.9", "9½", "9¼", "9¾"),
    *("99 µm", "99 ÷ 9", "§ 99", "© 2099", "w®", "w™", "#9999", "No. 99", "9th", "v9.9.99", "9 + 9 = 99"),
    *(
        "8 x",
        "8 X 9.99",
        "x8",
        "8 @ 9.99",
        "8.00",
        "9.00%",
        "(8%)",
        "0.999kg",
        "-8",
        "+89",
        "8.",
        "8)",
        "(8)",
    ),
)
SERIALS = (
    *("AA-9999", "AAA 999", "AA99 AAA", "XXXXXXXX", "XXXX-XXXX-XXXX", "A9999999", "9999 9999 9999", "A9"),
    *("999999999999", "hhhhhhhh", "S/N: XXXXXXXXXX", "AAA-2099-9999", "999.999.9.99", "(999) 999-9999"),
    *("+99 999 999999", "AA", "AAA", "AAAA", "****9999"),
    *(
        "LLLLLL",
        "ALLA-LLLL",
        "AA0A0L9",
        "XLXLXLXL",
        "A0L",
        "LL9999",
        "AA000999",
        "(999999-A)",
        "09-9999 9999",
    ),
    *("0009999999", "A/9999/09", "#000999", "8-99-A", "hhhh:hhhh", "AAA0A", "9A", "AA9"),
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
CURRENCY_LETTERS = (
    "USD",
    "EUR",
    "GBP",
    "CHF",
    "CAD",
    "AUD",
    "SGD",
    "INR",
    "Rs",
    "Rs.",
    "Rp",
    "RM",
    "R$",
    "kr",
)
LONE = string.digits * 5 + "011" + string.ascii_uppercase + "ax$€£%&#@*+-–=/:?<>×"
#: The words of tills, invoices, tables and forms.
CAPTIONS = (
    *("total", "subtotal", "sub total", "grand total", "tax", "VAT", "GST", "cash", "change", "card", "paid"),
    *(
        "qty",
        "item",
        "price",
        "unit price",
        "amount",
        "amt",
        "discount",
        "disc",
        "rounding",
        "balance",
        "due",
    ),
    *("invoice no", "receipt", "order", "ref", "date", "time", "tel", "fax", "cashier", "table", "ID", "no"),
    *("description", "code", "SKU", "pcs", "net", "incl", "excl", "name", "address", "account", "thank you"),
)
#: Letters that Unicode does not take apart, by the plain letter that each replaces.
UNSPLIT = {"a": "æ", "d": "đð", "i": "ı", "l": "ł", "o": "øœ", "s": "ß", "t": "þ"}
COMMON_ACCENTED = "éééèêàáâãäåçíñóôöúüßøłąęśżčšžěř"
POOLS: dict[str, Sequence[str]] = {
    "9": "0" + string.digits,
    "8": "1123" + string.digits[1:],
    "A": string.ascii_uppercase,
    "X": string.ascii_uppercase + 2 * string.digits,
    "h": string.digits + "abcdef",
    "L": "000OOO111IIl5S8B2Z6GDQ",
    "$": CURRENCIES,
    "¤": CURRENCY_LETTERS,
}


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
        # Before a tall letter, the caron of ď, ľ and ť cannot be told from that letter's serif.
        letters = re.findall("[dlt][bfhklt]|.", word)
        return "".join(
            rng.choice(self._accented[c]) if c in self._accented and rng.random() < accents else c
            for c in letters
        )

    def _fill(self, form: str, rng: random.Random) -> str:
        def one(found: re.Match[str]) -> str:
            match found[0]:
                case "2099" | "1999":
                    return f"{found[0][:2]}{rng.choice((rng.randrange(100), rng.randrange(36))):02}"
                case "w":
                    return self._word(rng)
                case "M":
                    return rng.choice((calendar.month_name, calendar.month_abbr))[rng.randint(1, 12)]
            return rng.choice(POOLS[found[0]])

        return re.sub(r"2099|1999|[89AXLwM$¤]|(?<![a-z9])h(?!t)|(?<=h)h", one, form)

    def figure(self, rng: random.Random, forms: Sequence[str] = ()) -> str:
        """One of `forms`, such as `PRICES`, filled in; by default one of any kind."""
        forms = forms or rng.choices((PRICES, DATES, QUANTITIES, SERIALS, CODE), (4, 2, 3, 3, 1))[0]
        return self._fill(rng.choice(forms), rng)

    def caption(self, rng: random.Random) -> str:
        """A field's name, or an article as a till abbreviates it."""
        kind = rng.random()
        if kind < 0.3:
            return rng.choice(CAPTIONS) + rng.choice(("", "", "", ":", ":", " :", ".", " #"))
        word = self._word(rng)
        if kind < 0.45:
            return word[0] + re.sub("[aeiou]", "", word[1:])
        return word[: rng.randint(2, 5)] + rng.choice(("", ".")) if kind < 0.55 else word

    def cell(self, rng: random.Random) -> str:
        """What stands alone in a table or a form: a character, a figure or a caption."""
        kind = rng.random()
        if kind < 0.2:
            return rng.choice(LONE)
        if kind < 0.65:
            return self.figure(rng)
        return rng.choice((str.upper, str.capitalize, str))(self.caption(rng))

    def row(self, rng: random.Random) -> Iterator[str]:
        """The parts of a row of a receipt, a table or a form, without end."""
        case, figures = rng.choice((str.upper, str.upper, str.title)), rng.choice((0.15, 0.4, 0.8))
        while True:
            token = self.figure(rng) if rng.random() < figures else case(self.caption(rng))
            if rng.random() < 0.12:
                token = rng.choice(
                    (
                        rng.choice(LONE),
                        rng.choice(("{},", "{}.", "({})", "{}/{}", "{}-{}", "{} &", "*{}")).format(
                            token, token
                        ),
                    )
                )
            if not self._charset.missing(token := self._charset.spell(token)):
                yield token

    def _propose(self, rng: random.Random) -> str:
        kind = rng.random()
        if kind < 0.07:
            return self.figure(rng)
        if kind < 0.1:
            return rng.choice((str.upper, str.capitalize, str.lower))(self._word(rng, accents=0.3))
        return super()._propose(rng)

    def tokens(self, rng: random.Random) -> Iterator[str]:
        """Without end. A line keeps to one manner: its case, and its shares of figures, marks and accents."""
        figures, marks = rng.choice(((0, 0.05), (0.05, 0.15), (0.05, 0.2), (0.15, 0.3), (0.5, 0.15)))
        case = rng.choice((str, str, str, str, str.capitalize, str.upper))
        accents = rng.choice((0, 0, 0, 0, 0, 0.25))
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

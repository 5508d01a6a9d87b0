"""The names that people give to text and label columns, and how they write numbers, dates and gaps."""

import re

# Each tuple runs from the surest names to the least sure.
TEXT_NAMES = (
    {"text"},
    {"sentence", "review", "reviewtext", "reviewbody", "commenttext", "tweettext", "fulltext", "texts"}
    | {"content", "comment", "body", "tweet", "message", "document", "phrase", "article", "feedback"}
    | {"sentences", "reviews", "comments", "tweets", "messages", "utterance", "sentimenttext"},
)
LABEL_NAMES = (
    {"label", "labels", "goldlabel"},
    {"class", "target", "sentiment", "polarity", "liked", "isduplicate", "y"},
    {"score", "rating", "overall", "stars", "starrating", "quality", "similarity"}
    | {"category", "topic", "emotion", "intent"},
)
LIST_NAMES = {"tags", "categories", "cats", "topics", "emotions", "classes", "genres", "intents", "accept"}
PAIR_NAMES = (
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("text", "textpair"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("1string", "2string"),
)
KNOWN_NAMES = frozenset().union(
    *TEXT_NAMES, *LABEL_NAMES, *PAIR_NAMES, {"id", "idx", "index", "respondentid"}
)
SPLIT_NAME = re.compile(r"(train(?:ing)?|val(?:id|idation)?|dev|test(?:ing)?)(_matched|[-_]\d[\w-]*)?(\..*)?")
#: How pandas, R, SQL and spreadsheets write a missing value.
MISSING = {"", "nan", "n/a", "na", "<na>", "null", "\\n", "#n/a", "#value!", "#div/0!", "#ref!"}
_CALENDAR = re.compile(
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\b"
    r"|\b(utc|gmt|[a-z]{1,2}[sd]t|cet|at)\b|(?<=[\d ])(t|z|[ap]m|st|nd|rd|th)(?![a-z])",
    re.IGNORECASE,
)


def plain(name: str) -> str:
    """A name without case, spaces and punctuation: "Review Text" and "review_text" are the same."""
    return re.sub(r"[\W_]+", "", name.casefold())


def words(name: str) -> list[str]:
    """The words of "reviewText", "review_text" or "Review text"."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_date(cell: str) -> bool:
    """Whether a cell is a date or a time and no more, in digits or in English."""
    rest = _CALENDAR.sub("", cell) if len(cell) < 50 else cell
    digits_only = not re.search(r"[^\W\d]", rest) and re.search(r"\d{4}|\d:\d\d|\d/\d+/\d", rest)
    return bool(digits_only) and len(re.findall(r"\d+", rest)) > 1 and not is_number(rest)


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?", cell.strip()) is not None

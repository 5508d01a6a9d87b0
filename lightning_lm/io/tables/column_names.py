"""The names that people give to text and label columns."""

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
KNOWN_NAMES = frozenset().union(*TEXT_NAMES, *LABEL_NAMES, *PAIR_NAMES, {"id", "idx", "index"})


def plain(name: str) -> str:
    """A name without case, spaces and punctuation: "Review Text" and "review_text" are the same."""
    return re.sub(r"[\W_]+", "", name.casefold())


def words(name: str) -> list[str]:
    """The words of "reviewText", "review_text" or "Review text"."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?", cell.strip()) is not None

"""Cutting Chinese and Japanese, which have no spaces, into words."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from lightning_lm.errors import UserError, import_extra
from lightning_lm.io.storage import cache_folder

log = logging.getLogger(__name__)
IDEOGRAPHS = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
Segmenter = Callable[[str], Iterable[str]]


@cache
def named_segmenter(name: str) -> Segmenter:
    if name == "janome":
        return import_extra("janome.tokenizer", "cjk").Tokenizer(wakati=True).tokenize
    jieba = import_extra("jieba", "cjk")
    jieba.setLogLevel(logging.WARNING)
    segmenter = jieba.Tokenizer()
    segmenter.tmp_dir = str(cache_folder("jieba"))  # by default, one file that all users share
    return segmenter.cut


def check_segmented(where: str, words: Sequence[str], counts: np.ndarray, tokenizer: str) -> None:
    """Refuse a text that is mostly Chinese or Japanese, and is not cut into words.

    The signs are that words are as long as sentences, or that none has two Chinese characters. Between
    spaces of the user's, single characters are meant.
    """
    script, pair = re.compile(f"[{IDEOGRAPHS}\u3040-\u30ff]"), re.compile(f"[{IDEOGRAPHS}]{{2}}")
    own = [number for number, word in enumerate(words) if not word.isascii() and script.search(word)]
    if 10 * counts[own].sum() <= counts.sum():
        return
    by_character = tokenizer != "whitespace" and not any(pair.search(words[number]) for number in own)
    if by_character or np.average([len(words[number]) for number in own], weights=counts[own]) > 8:
        problem = (
            f"{where} has Chinese or Japanese text that is not cut into words, so a model would learn "
            "little. A topic model takes model.segmenter=jieba for Chinese, or janome for Japanese. "
            "Or put spaces between the words yourself, and set model.tokenizer=whitespace."
        )
        if 2 * counts[own].sum() > counts.sum():
            raise UserError(problem)
        log.warning("%s", problem)

import html
import random
from collections import Counter
from contextlib import nullcontext

import pytest

from lightning_lm import TopicData, TopicModel, UserError, WordVectorData
from lightning_lm.tasks.words.corpus import WordTokenizer
from lightning_lm.tasks.words.markup import without_markup
from lightning_lm.tasks.words.stop_lists import languages_of

ENGLISH = "We don't know whether the river flows to the sea, and it's too far from our house."
FRENCH = "Nous ne savons pas si le fleuve coule vers la mer, et c'est trop loin de notre maison."
GERMAN = "Wir wissen nicht, ob der Fluss in das Meer fließt, und es ist zu weit von unserem Haus."
CHINESE = ["我们今天在北京的大学里学习经济和历史。", "他们的银行在上海提供贷款。"]
JAPANESE = ["私は東京の大学で経済と歴史を勉強しています。", "銀行は大阪で新しい店を開きました。"]


def vocabulary(texts, model=None, **data):
    return set(
        TopicModel.for_data(TopicData.from_texts(texts, min_count=1, **data), **model or {}).vocabulary.words
    )


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("one<br /><br />two<BR>three", "one two three"),
        ('<a href="x.html" class=b>link</a> <!-- a <b>note</b> --> end', "link end"),
        ("<style>p { color: red }</style>a<script src='x'>if (a<b) go()</script>b", "a b"),
        ("fish &amp;amp; chips, don&#39;t &lt;i&gt;eat&lt;/i&gt;", "fish & chips, don't eat"),
        ("[b]bold[/b] [url=x.org]site[/url] [sic]", "bold site [sic]"),
        ("@ann see https://x.org/a?b=1&c=2 or www.x.org, ann.b@x.co.uk #tag", "see or #tag"),
        ("见https://x.org/a这里", "见 这里"),
        *((text, text) for text in ("x<y and y>z", "1 < 2 > 0 <3", "R&D &notes; 3 @ $5", "awww.so cute")),
    ],
)
def test_markup_goes_and_text_stays(text, plain):
    assert " ".join(without_markup(text).split()) == plain


def test_words_survive_any_tags_around_them():
    generator = random.Random(0)
    tags = ["<p>", "</p>", "<br/>", '<img alt="a b"\nsrc=x>', "<!--c-->", "&nbsp;", "<style>s</style>"]
    for _ in range(200):
        words = generator.choices(["a&b", "it's", "é", "1<2", '"q"'], k=5)
        page = "".join(html.escape(word) + generator.choice(tags) for word in words)
        assert without_markup(page).split() == words


@pytest.mark.parametrize(
    ("text", "languages"),
    [
        (ENGLISH, {"english"}),
        (GERMAN, {"german"}),
        (f"{ENGLISH} {FRENCH}", {"english", "french"}),
        ("die casting die cutter steel mould", set()),
    ],
)
def test_languages_are_told_by_their_stop_words(text, languages):
    assert set(languages_of(Counter(WordTokenizer()(text)))) == languages


def test_lists_words_and_files_mix(tmp_path):
    (path := tmp_path / "own.txt").write_text("Sea\nhouse\n")
    texts = [f"{ENGLISH} br English", GERMAN]
    found = vocabulary(texts, stop_words=["english", "german", "br", "English", str(path)])
    assert found == {"know", "river", "flows", "far", "wissen", "fluss", "meer", "fließt", "weit", "haus"}
    assert "We" not in vocabulary(texts, {"lowercase": False}, stop_words="english")
    assert not {"c'est", "le", "fleuve"} & vocabulary([FRENCH], stop_words=["auto", "fleuve"])
    with pytest.raises(UserError, match="Did you mean 'german'"):
        vocabulary(texts, stop_words="germen")


def test_word_vectors_mix_lists_and_keep_their_english():
    data = WordVectorData.from_texts([ENGLISH, GERMAN], min_count=1, stop_words=["english", "german", "sea"])
    words = set(data.find_vocabulary(WordTokenizer()).words)
    assert {"don't", "river"} <= words and not {"the", "der", "sea"} & words


@pytest.mark.parametrize(
    ("texts", "tokenizer", "refused"),
    [
        (CHINESE, "words", True),
        (JAPANESE, "words", True),
        (CHINESE, "whitespace", True),
        (["我们 今天 在 北京 学习"], "whitespace", False),
        ([f"{ENGLISH} 中"], "words", False),
    ],
)
def test_text_without_spaces_is_refused(texts, tokenizer, refused):
    with pytest.raises(UserError, match=r"model\.segmenter") if refused else nullcontext():
        assert vocabulary(texts, {"tokenizer": tokenizer})


@pytest.mark.parametrize(
    ("name", "texts", "kept", "dropped"),
    [
        ("jieba", CHINESE, {"北京", "银行"}, {"的", "。"}),
        ("janome", JAPANESE, {"東京", "銀行"}, {"は", "。"}),
    ],
)
def test_named_segmenters(name, texts, kept, dropped):
    pytest.importorskip(name)
    words = vocabulary(texts, {"segmenter": name}, stop_words="auto")
    assert kept <= words and not dropped & words

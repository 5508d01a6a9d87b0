"""The rows behind `multilingual-sentiment`.

Usage: python zoo_scripts/multilingual_texts.py DATA SOURCES ENGLISH_ROWS OUTPUT_FOLDER

ENGLISH_ROWS is the folder of `adapter_texts.py`. This writes `train.jsonl`, `second.jsonl` for the second
stage of training, and `val.jsonl`.
"""

import random
import re
import sys
import zipfile
from pathlib import Path

import pandas as pd
from adapter_texts import as_written, restyled, rows_of
from held_out import test_texts, without
from sentiment_texts import Row, read, short
from sources import (
    SIDES,
    TWEET_LANGUAGES,
    aspect_reviews,
    key,
    review_languages,
    table_of,
    treebank_sentences,
    tweets,
    write,
)

AFRICAN = ("amh", "arq", "ary", "hau", "pcm", "por", "swa")
REQUESTS = ("ar", "da", "de", "gsw", "id", "it", "ja", "kk", "lt", "nl", "tr", "zh")
TREEBANKS = {
    "es": "Spanish-GSD",
    "fr": "French-GSD",
    "ja": "Japanese-GSD",
    "ru": "Russian-GSD",
    "zh": "Chinese-GSDSimp",
}
#: For each language an opening, two plain details and a closing. They were written by a model.
LETTERS = {
    "ar": "مرحبا،|رقم الطلب هو {}.|وصل الطرد يوم الثلاثاء.|مع أطيب التحيات",
    "da": "Hej,|Ordrenummeret er {}.|Pakken kom i tirsdags.|Med venlig hilsen",
    "de": "Guten Tag,|Die Bestellnummer lautet {}.|Die Rechnung liegt bei.|Mit freundlichen Grüßen",
    "es": "Buenos días:|El número de pedido es {}.|Adjunto la factura.|Un cordial saludo",
    "fr": "Bonjour,|Le numéro de commande est le {}.|Le colis est arrivé mardi.|Bien cordialement",
    "hi": "नमस्ते,|ऑर्डर नंबर {} है।|रसीद संलग्न है।|धन्यवाद",
    "id": "Selamat siang,|Nomor pesanan saya {}.|Paketnya tiba hari Selasa.|Terima kasih",
    "ja": "お世話になっております。|注文番号は{}です。|領収書を添付します。|よろしくお願いいたします。",
    "ko": "안녕하세요.|주문 번호는 {}입니다.|영수증을 첨부합니다.|감사합니다.",
    "nl": "Goedemiddag,|Het bestelnummer is {}.|De factuur zit in de bijlage.|Met vriendelijke groet",
    "pt": "Bom dia,|O número do pedido é {}.|Comprei em março.|Atenciosamente",
    "ru": "Здравствуйте!|Номер заказа {}.|Чек прилагаю.|С уважением",
    "sv": "Hej,|Ordernumret är {}.|Kvittot är bifogat.|Vänliga hälsningar",
    "tr": "Merhaba,|Sipariş numaram {}.|Fatura ektedir.|Saygılarımla",
    "vi": "Xin chào,|Mã đơn hàng là {}.|Tôi mua hồi tháng ba.|Trân trọng",
    "zh": "您好，|订单号是{}。|包裹是周二到的。|谢谢",
}


def at_most(table: pd.DataFrame, count: int, seed: int = 0) -> pd.DataFrame:
    """Up to `count` rows of each label."""
    return table.sample(frac=1, random_state=seed).groupby("label").head(count)


def learnable_tweets(sources: Path, split: str) -> pd.DataFrame:
    """The Hindi labels are near chance: TF-IDF gets 36% of them, and 52% to 64% in the other languages."""
    return pd.concat([tweets(sources, name, split) for name in TWEET_LANGUAGES if name != "hindi"])


def native_sets(sources: Path) -> list[tuple[pd.DataFrame, int]]:
    """Text as people wrote it, with the rows that each label may have."""
    sets = []
    for language in AFRICAN:
        path = sources / f"afrisenti-semeval/afrisent-semeval-2023/data/{language}/train.tsv"
        sets.append((pd.read_csv(path, sep="\t").rename(columns={"tweet": "text"}), 220))
    for language in ("javanese", "sundanese"):
        sets.append((pd.read_csv(sources / f"IndoNLP/nusax/datasets/sentiment/{language}/train.csv"), 120))
    path = sources / "IndoNLP/indonlu/dataset/smsa_doc-sentiment-prosa/train_preprocess.tsv"
    comments = pd.read_csv(path, sep="\t", names=["text", "label"])
    sets.append((table_of(comments["text"].map(as_written), comments["label"]), 700))

    with zipfile.ZipFile(sources / "PyThaiNLP/wisesight-sentiment/huggingface/data.zip") as archive:
        posts = pd.read_json(archive.open("data/train.jsonl"), lines=True)
    sides = {"neg": "negative", "neu": "neutral", "q": "neutral", "pos": "positive"}
    sets.append((table_of(posts["texts"], posts["category"].map(sides)), 700))

    # The other kinds of product are ChnSentiCorp's, a part of which is a public test set.
    folder = sources / "SophonPlus/ChineseNlpCorpus/datasets"
    products = pd.read_csv(folder / "online_shopping_10_cats/online_shopping_10_cats.zip")
    products = products[products["cat"].isin(["平板", "水果", "洗发水", "衣服"])]
    for table in (products, pd.read_csv(folder / "waimai_10k/waimai_10k.csv")):
        sets.append((table_of(table["review"], [SIDES[2 * side] for side in table["label"]]), 700))

    arabic = pd.read_csv(sources / "hadyelsahar/large-arabic-sentiment-analysis-resouces/datasets/PROD.csv")
    persian = pd.read_excel(sources / "phosseini/SentiPers/data/sentipers.xlsx")
    for table in (arabic[arabic["polarity"] != 0], persian):
        sets.append(
            (table_of(table["text"], [SIDES[side + 1] for side in table["polarity"].clip(-1, 1)]), 600)
        )
    return [(short(table[["text", "label"]].dropna(), 400), count) for table, count in sets]


def facts(sources: Path) -> dict[str, list[str]]:
    """By language, requests to an assistant and sentences with a year, which are Wikipedia's or news."""
    found: dict[str, list[str]] = {language: [] for language in (*REQUESTS, *TREEBANKS)}
    for language in REQUESTS:
        found[language] += treebank_sentences(sources / f"mainlp/xsid/data/xSID-0.5/{language}.valid.conll")
    for language, name in TREEBANKS.items():
        (path,) = (sources / f"UniversalDependencies/UD_{name}").glob("*-ud-dev.conllu")
        sentences = [text for text in treebank_sentences(path) if len(text) < 220]
        all_wikipedia = language in ("ru", "zh")
        found[language] += [text for text in sentences if all_wikipedia or re.search(r"\d{4}", text)]
    return found


def in_letter(row: Row, language: str, plain: list[str], rng: random.Random) -> Row:
    """A greeting, plain facts and a closing leave the side as it is."""
    opening, *details, closing = LETTERS[language].format(rng.randrange(1000, 99999)).split("|")
    body = rng.sample(details + rng.sample(plain, min(2, len(plain))), rng.randint(1, 2))
    body.insert(rng.choice([0, 0, rng.randint(0, len(body))]), row[0])
    parts = [opening] * (rng.random() < 0.5) + [" ".join(body)] + [closing] * (rng.random() < 0.6)
    return rng.choice([" ", "\n", "\n\n"]).join(parts), row[1]


def joined(reviews: pd.DataFrame, rng: random.Random) -> Row:
    """A long review, of sentences on one side and at most one on the other."""
    side, other = rng.sample(["negative", "positive"], 2)
    texts = rng.sample(list(reviews["text"][reviews["label"] == side]), rng.randint(4, 8))
    if rng.random() < 0.5:
        texts.insert(rng.randrange(len(texts)), rng.choice(list(reviews["text"][reviews["label"] == other])))
    return " ".join(texts), side


def main(data: Path, sources: Path, english: Path, output: Path) -> None:
    rng, barred = random.Random(0), set(map(key, test_texts(data, sources)))
    plain, rows = facts(sources), []
    posts = learnable_tweets(sources, "train")
    val = [learnable_tweets(sources, "val")[::2], pd.read_json(english / "val.jsonl", lines=True)[::3]]
    for table, count in native_sets(sources):
        val.append(at_most(table, 10, seed=1))
        rows += rows_of(at_most(without(table, set(map(key, val[-1]["text"]))), count))

    # The languages are translations of one text, so each draws other sentences.
    for seed, language in enumerate(sorted(set(review_languages(sources)) - {"en"})):
        domains = [aspect_reviews(sources, name, language, "train") for name in ("hotel", "food", "phone")]
        domains = [table.query("label in ['negative', 'positive']") for table in domains]
        opinions = rows_of(at_most(pd.concat(domains), 480, seed))
        rng.shuffle(opinions)
        rows += opinions[150:] + [joined(rng.choice(domains), rng) for _ in range(30)]
        neutral = plain.get(language, [])
        if language in LETTERS:
            wrapped = opinions[:150] + [
                (text, "neutral") for text in rng.sample(neutral, min(30, len(neutral)))
            ]
            rows += [in_letter(row, language, neutral, rng) for row in wrapped]
            rows += [in_letter(("", "neutral"), language, neutral, rng) for _ in range(8)]
        val.append(at_most(aspect_reviews(sources, "hotel", language, "dev").query("label != ''"), 4, seed))
    rows += [
        (text, "neutral") for texts in plain.values() for text in rng.sample(texts, min(400, len(texts)))
    ]

    rows += rows_of(posts) * 2
    rows += [(as_written(text), label) for text, label in rows_of(read(data / "sst/train.csv")[::2])]
    rows = [(restyled(text, rng), label) for text, label in rows]
    rows += rows_of(pd.read_json(english / "train.jsonl", lines=True).sample(19_000, random_state=0))
    rng.shuffle(rows)
    barred |= set(map(key, pd.concat(val)["text"]))
    train = without(table_of(*zip(*rows, strict=True)), barred).query("text != ''")
    second = [without(posts, barred), at_most(without(train, set(map(key, posts["text"]))), 1_700)]
    write(train, output / "train.jsonl")
    write(pd.concat(second).query("text != ''"), output / "second.jsonl")
    write(pd.concat(val), output / "val.jsonl")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

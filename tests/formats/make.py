"""Writes the run folders of a new format version: python tests/formats/make.py NEW_FOLDER [FAMILY ...]

Released folders are never written again. The runs name their data in that folder, so choose a neutral path.
A family that is added to a released version goes in a folder of its own, such as 1-linear.
In a folder whose name ends in -adapter, text_classifier trains an adapter, and its base stays beside it.
In one that ends in -sharded, two processes train, and each writes its shard of the checkpoint.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import torch
import transformers
from PIL import Image, ImageDraw

import lightning_lm

WORDS = ["good", "bad", "film", "plot", "a", "very"]
MLSTM = ["model.hidden_size=2", "model.embedding_size=2"]
RUNS = {
    "mlstm_lm": ["mlstm_lm", *MLSTM, "data.batch_size=2", "data.seq_length=8"],
    "mlstm_classifier": ["mlstm_finetune", *MLSTM],
    "xlnet": ["xlnet_small", "model.hidden_size=4", "model.num_layers=1", "model.vocab_size=40"],
    "text_classifier": ["text_classifier", "init_from=encoder", "model.max_length=16"],
    "tfidf": ["tfidf", "data.batch_size=12"],
    "few_shot": ["few_shot", "init_from=encoder", "data.batch_size=12"],
    "scene_text": ["scene_text", "model.channels=16", "model.hidden_size=4", "model.charset=abdgo"],
    "text_detector": ["text_detector", "model.channels=4", "data.crop_size=64", "data.batch_size=2"],
    "lda": ["lda", "model.num_topics=3"],
    "word2vec": ["word2vec", "model.embedding_size=21", "model.subsample=0"],
    "multisense": ["multisense", "model.embedding_size=21", "model.subsample=0"],
}
DATA = {"scene_text": "crops", "text_detector": "crops/marks.txt"}


def answer(family):
    """Numbers that depend on all weights and preprocessing, from a run's model and from its checkpoint."""
    models = map(lightning_lm.load, (family, f"{family}/checkpoints/step-00000002.ckpt"))
    if family == "scene_text":
        return [model.predict(["crops/good.png"])[0].confidence for model in models]
    if family == "text_detector":
        images = torch.linspace(-1, 1, 3 * 32 * 32).view(1, 3, 32, 32)
        return [number for model in models for number in model.forward(images)[0, :, 5, 5].tolist()]
    if family in ("tfidf", "few_shot"):
        return [number for model in models for number in model.logits(["A very good film"])[0].tolist()]
    return [number for model in models for number in model.embed(["A very good film"])[0].tolist()]


def write_data():
    rows = (f"a {'very ' * (n % 3)}{WORDS[n % 2]} {WORDS[2 + n // 2 % 2]},{n % 2}\n" for n in range(24))
    Path("texts.csv").write_text("text,label\n" + "".join(rows))
    os.mkdir("crops")
    for word in WORDS[:2]:
        ImageDraw.Draw(image := Image.new("L", (32, 16), 255)).text((2, 2), word)
        image.save(f"crops/{word}.png")
    Path("crops/gt.txt").write_text("good.png\tgood\nbad.png\tbad\n")
    marks = '[{"transcription": "a", "points": [[2, 2], [30, 2], [30, 14], [2, 14]]}]'
    Path("crops/marks.txt").write_text(f"good.png\t{marks}\nbad.png\t{marks}\n")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {
        "hidden_size": 4,
        "intermediate_size": 4,
        "max_position_embeddings": 16,
        "vocab_size": len(tokens),
    }
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    transformers.BertModel(config).save_pretrained("encoder")
    transformers.BertTokenizer({token: number for number, token in enumerate(tokens)}).save_pretrained(
        "encoder"
    )


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    write_data()
    is_adapter = sys.argv[1].endswith("-adapter")
    RUNS["text_classifier"] += ["model.lora.rank=2", "optimizer.lr=0.1", "model.head_lr_scale=1"] * is_adapter
    families = sys.argv[2:] or list(RUNS)
    for family in families:
        recipe, *settings = RUNS[family]
        common = [
            f"data.train={DATA.get(family, 'texts.csv')}",
            "trainer.max_steps=2",
            "hardware=cpu_sharded" if sys.argv[1].endswith("-sharded") else "hardware=cpu",
            f"output_dir={family}",
        ]
        lightning_lm.train(recipe, [*settings, *common])
    Path("answers.json").write_text(json.dumps({family: answer(family) for family in families}) + "\n")
    for pattern in ("*/curves.png", "*/confusion*.png", "*/report.html"):
        for unneeded in Path().glob(pattern):
            unneeded.unlink()
    if not is_adapter:
        shutil.rmtree("encoder")

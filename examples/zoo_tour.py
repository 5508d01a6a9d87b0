"""Three zoo models at work, offline: python examples/zoo_tour.py FOLDER_FOR_THE_PICTURES"""

import sys
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import lightning_lm

REVIEW = (
    "The first half is a joy: warm, clever and very funny, with a wonderful cast. Then the plot falls apart, "
    "the jokes turn stupid, and the ending is a dull mess. Still, the music is beautiful, and I loved the "
    "photography."
)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)

    sentiment = lightning_lm.load("mlstm-sentiment-general")
    sentiment.explain(folder / "heatmap.html", text=REVIEW)
    print(f"{REVIEW}\n  {sentiment.predict(REVIEW)[0].summary()}. Its heatmap: {folder / 'heatmap.html'}")

    sign = Image.new("RGB", (190, 64), "darkgreen")
    ImageDraw.Draw(sign).text((95, 32), "Bakery", "ivory", ImageFont.load_default(48), "mm")
    sign.rotate(8, Image.Resampling.BICUBIC, expand=True, fillcolor="darkgreen").save(folder / "sign.png")
    (read,) = lightning_lm.load("scene-text-small").predict([folder / "sign.png"])
    print(f"{folder / 'sign.png'}\n  Reads as {read.prediction!r} (confidence {read.confidence:.2f})")

    print("violin\n  Is near", ", ".join(lightning_lm.load("word2vec-wiki").neighbours("violin", top=6)))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/tour"))

"""Four zoo models at work, offline: python examples/zoo_tour.py FOLDER_FOR_THE_PICTURES"""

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

    sentiment = lightning_lm.load("mlstm-sentiment-large")
    sentiment.explain(folder / "heatmap.html", text=REVIEW)
    print(f"{REVIEW}\n  {sentiment.predict(REVIEW)[0].summary()}. Its heatmap: {folder / 'heatmap.html'}")

    notice = Image.new("RGB", (420, 230), "darkgreen")
    for y, size, text in (
        (60, 54, "Corner Bakery"),
        (130, 28, "Open daily from 7:30"),
        (180, 28, "Fresh bread, $3.25"),
    ):
        ImageDraw.Draw(notice).text((210, y), text, "ivory", ImageFont.load_default(size), "mm")
    picture = folder / "sign.png"
    notice.rotate(8, Image.Resampling.BICUBIC, expand=True, fillcolor="grey").save(picture)
    reader = lightning_lm.load("scene-text-large")
    reader.explain(folder / "boxes.png", input=str(picture), detect=True)
    print(f"{picture}, with its lines marked in {folder / 'boxes.png'}")
    for line in reader.predict(picture, detect=True):
        print(f"  Reads {line.prediction!r} (confidence {line.confidence:.2f})")

    print("violin\n  Is near", ", ".join(lightning_lm.load("word2vec-wiki").neighbours("violin", top=6)))


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/tour"))

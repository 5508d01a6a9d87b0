"""Shrink a folder of fonts to what is drawn: python zoo_scripts/subset_fonts.py FONTS FOLDER

It needs uharfbuzz. Each font keeps the Latin charset alone, and a large family keeps some of its styles.
"""

import random
import re
import sys
from collections import defaultdict
from pathlib import Path

import uharfbuzz as hb

from lightning_lm.tasks.pictures.charset import LATIN
from lightning_lm.tasks.pictures.fonts import UNUSUAL, Font, Fonts

LARGEST = 90_000  # bytes


def subset(path: Path, *, hinted: bool) -> bytes:
    request = hb.SubsetInput()
    request.unicode_set.update(set(map(ord, LATIN)))
    request.name_id_set.clear()
    request.drop_table_tag_set.update({int.from_bytes(tag, "big") for tag in (b"GSUB", b"GPOS", b"GDEF")})
    request.flags = hb.SubsetFlags.NOTDEF_OUTLINE | (0 if hinted else hb.SubsetFlags.NO_HINTING)
    return bytes(hb.subset(hb.Face(hb.Blob.from_file_path(path)), request).blob.data)


def main(fonts: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    families, rng = defaultdict(list), random.Random(0)
    for path in {path.name: path for path in Fonts([fonts], 36).paths if path.exists()}.values():
        families[re.split(r"[-_ ]", path.stem)[0][:6].lower()].append(path)
    for paths in families.values():
        room = round(1.5 * len(paths) ** 0.7)
        for path in sorted(paths, key=lambda path: rng.random() + 0.6 * bool(UNUSUAL.search(path.stem))):
            try:
                font = Font(path, 36)
                if room and font.draws("0A"):
                    # A till's coarse dots need the hints.
                    content = subset(path, hinted=font.is_monospaced and not UNUSUAL.search(path.stem))
                    if len(content) < LARGEST:
                        (folder / path.name).write_bytes(content)
                        room -= 1
            except (OSError, RuntimeError) as error:
                print(f"{path.name} is left out: {error}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

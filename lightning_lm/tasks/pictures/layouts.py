"""The lists of images and labels that OCR tools write, made into tables of "image" and "label"."""

import json
import os
import re
from collections.abc import Iterator

from lightning_lm.errors import UserError
from lightning_lm.io.images import SUFFIXES, is_image_name
from lightning_lm.io.tables.rows import Part, Row

_PATH = rf"(?P<image>.+?\.(?i:{SUFFIXES}))"
_SCRIPTS = "Arabic|Bangla|Chinese|Hindi|Japanese|Korean|Latin|Mixed|None|Symbols"
_TABBED = r"(?P<image>[^\t]+)\t(?P<label>[^\t]*)\s*"
_QUOTED_ICDAR = rf'{_PATH}, ?"(?P<quoted>.*)"\s*'
#: For each `data.format`, the forms that a line may have, and an example.
LINE_LAYOUTS = {
    "image_list": ([_TABBED, _QUOTED_ICDAR, rf"{_PATH}(?:[ ,](?P<label>.*))?"], "a.png<TAB>text"),
    "paddleocr": ([_TABBED], "a.png<TAB>text"),
    "icdar": ([_QUOTED_ICDAR], 'a.png, "text"'),
    "mlt": ([rf"{_PATH},[A-Za-z]+,(?P<label>.*)"], "a.png,Latin,text"),
    "mjsynth": ([r"(?P<image>(?:.*[/\\])?\d+_(?P<label>[^/\\]+)_\d+\.\w+)(?:\s\d+)?\s*"], "1_text_70.jpg 70"),
    "easyocr": ([rf"{_PATH},(?P<label>.*)"], "a.png,text"),
}

_STARTS_WITH_A_PATH = re.compile(
    rf'(?i)[^\t]+\.(?:{SUFFIXES})(?:"\])?\t|[^\t,;|"]+?\.(?:{SUFFIXES})(?P<mark>[ ,]|$)'
)
_CSV_FIELD = re.compile(r'"(?:[^"]|"")*"|(?!")[^,]*')
#: What is hardly part of a label, if every label of a list that is separated by spaces has it.
_NOT_LABELS = {
    "ends in a number, which may be a score or an id": r".*\S\s+[-+]?[\d.]+",
    "has the name of a script": rf"(?:{_SCRIPTS})\s.*|.*\s(?:{_SCRIPTS})",
    "stands in quotes": r'".*"',
}

Lines = dict[int, str]  # by number, without the blank ones


def find_layout(lines: Lines, name: str, *, labelled: bool) -> str | None:
    """The layout that the lines prove. None leaves the file to be read as a table with columns."""
    first, *others = lines.values()
    if first.strip() == "filename,words":
        return "easyocr" if _has_bare_commas(others) else None
    start = _STARTS_WITH_A_PATH.match(first)
    if not start:
        names_images = any(re.search(rf"(?i)\.({SUFFIXES})\b", line) for line in lines.values())
        return "image_list" if first.count("\t") == 1 and not names_images else None

    if re.search(r"\d_[^/\\]+_(\d+)\.\w+\s\1\s*$", first) and _all_match(lines, "mjsynth"):
        return "mjsynth"
    if start["mark"] == ",":
        if all(re.match(rf"{_PATH},(?:{_SCRIPTS}),", line) for line in lines.values()):
            return "mlt"
        if first[start.end() :].startswith(' "') and _all_match(lines, "icdar") and '", "' not in first:
            return "icdar"
        return "image_list" if name.endswith(".txt") and _has_bare_commas([first, *others]) else None
    if start["mark"] is None:  # a tab
        more_columns = any(line.rstrip().count("\t") > 1 for line in lines.values())
        from_a_spreadsheet = any(re.search(r'\t".*"".*"$', line) for line in lines.values())
        return None if more_columns or from_a_spreadsheet or name.endswith(".tsv") else "image_list"
    if labelled:
        _check_spaced_labels(lines, name)
    return "image_list"


def _all_match(lines: Lines, layout: str) -> bool:
    form = re.compile(LINE_LAYOUTS[layout][0][0])
    return all(map(form.fullmatch, lines.values()))


def _has_bare_commas(lines: list[str]) -> bool:
    """Whether some labels break CSV's rules. A comma in every one of them may be a third column."""
    labels = [line.partition(",")[2] for line in lines]
    is_csv = all(map(_CSV_FIELD.fullmatch, labels))
    return not is_csv and not all("," in label for label in labels)


def _check_spaced_labels(lines: Lines, name: str) -> None:
    for sign, form in _NOT_LABELS.items():
        line_form = re.compile(rf"{_PATH} +(?:{form})\s*")
        if all(map(line_form.fullmatch, lines.values())):
            number, line = next(iter(lines.items()))
            raise UserError(
                f"{name}, line {number}: what follows each image's path {sign}, as in {line[:80]!r}. If all "
                "of it is the label, set data.format=image_list. Otherwise set data.separator=space and "
                "data.label_column=column_2, or the column that holds the label."
            )


def list_rows(lines: Lines, name: str, layout: str) -> Iterator[Row]:
    patterns, example = LINE_LAYOUTS[layout]
    forms = list(map(re.compile, patterns))
    for index, (number, line) in enumerate(lines.items()):
        found = next(filter(None, (form.fullmatch(line) for form in forms)), None)
        if not found and layout == "easyocr" and index == 0:
            continue  # the header
        if not found:
            raise UserError(
                f"{name}, line {number}: expected an image's path and its text, as in {example} "
                f"(data.format={layout})."
            )
        cells = found.groupdict()
        label = cells["quoted"].replace('\\"', '"') if "quoted" in cells else cells["label"]
        for image in _paths(cells["image"].strip()):
            yield {"image": image} if label is None else {"image": image, "label": label}


def _paths(cell: str) -> list[str]:
    """PaddleOCR gives several pictures of one text as a JSON list."""
    if cell.startswith('["'):
        try:
            return list(map(str, json.loads(cell)))
        except ValueError:
            pass
    return [cell]


def is_doctr(part: Part) -> bool:
    """One JSON object from file names to texts, which the table reader gives as one row."""
    rows = part.sample()
    if len(rows) != 1 or not any(map(is_image_name, rows[0])):
        return False
    return not any(isinstance(value, str) and is_image_name(value) for value in rows[0].values())


def doctr_rows(part: Part) -> Iterator[Row]:
    for _, row in part.records():
        yield from ({"image": image, "label": label} for image, label in row.items())


def is_mmocr(part: Part) -> bool:
    return {"img_path", "instances"} <= set(part.columns)


def mmocr_rows(part: Part) -> Iterator[Row]:
    for number, row in part.records():
        match row:
            case {"img_path": str(image), "instances": [{"text": label} as instance]} if not (
                instance.keys() & {"bbox", "polygon"}
            ):
                yield {"image": image, "label": label}
            case _:
                raise UserError(
                    f"{part.place(number)}: expected an img_path and one instance with its text and no box. "
                    "If this set marks words in whole pictures, crop them first."
                )


def label_files(files: list[str], endings: tuple[str, ...]) -> dict[str, str]:
    """For each image that has one, its label's file: a.gt.txt for a.png, or for tesstrain's a.bin.png."""
    present = set(files)
    pairs: dict[str, str] = {}
    for image in filter(is_image_name, files):
        stem = re.sub(r"\.(bin|nrm|raw)$", "", os.path.splitext(image)[0])
        for label_file in (base + ending for ending in endings for base in (stem, image)):
            if label_file in present:
                pairs.setdefault(image, label_file)
    return pairs

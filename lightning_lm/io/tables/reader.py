"""Any data source as one stream of rows."""

import hashlib
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from lightning_lm.errors import UserError
from lightning_lm.io.decoding import MAX_LINE, TextFile
from lightning_lm.io.sources import Source, describe, expand, is_hub
from lightning_lm.io.streams import Input
from lightning_lm.io.tables.arrow_rows import HubSet, ParquetFile
from lightning_lm.io.tables.column_names import TEXT_NAMES
from lightning_lm.io.tables.delimited import DelimitedFile, find_separator
from lightning_lm.io.tables.exports import (
    DoccanoFile,
    FastTextFile,
    LabelStudioFile,
    is_fasttext,
    is_label_studio,
)
from lightning_lm.io.tables.folders import ClassFolders, folder_contents, is_folder
from lightning_lm.io.tables.json_rows import JsonFile, looks_like_json
from lightning_lm.io.tables.memory_rows import MemoryPart, open_data
from lightning_lm.io.tables.options import (
    BAG_FORMATS,
    IMAGE_FORMATS,
    NO_OPTIONS,
    WORD_TEST_FORMATS,
    ReadOptions,
)
from lightning_lm.io.tables.rows import CsvStyle, FilePart, Part, Row
from lightning_lm.io.tables.sheets import Sheet

Unread = Input | ClassFolders | HubSet | MemoryPart

_JSON = (".json", ".jsonl", ".ndjson")
_NOT_TABLES = {
    BAG_FORMATS: "a bag of words, which only a topic model reads",
    IMAGE_FORMATS: "a list of images, which only a scene-text model reads",
    WORD_TEST_FORMATS: "a test of word vectors",
}
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as .xlsx or CSV",
    rb"(?s).{257}ustar(\x0000|  \0)": "a tar archive. Unpack it and name the file or folder to read",
    rb"%PDF-|\x89PNG|\xff\xd8\xff|GIF8[79]a|\x93NUMPY|ARROW1|SQLite format|\x1f\x8b|\x80[\2-\5]": (
        "not text or a table. Give CSV, TSV, JSON, plain text, Parquet or xlsx"
    ),
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run: git lfs pull",
}


class TableReader:
    """The rows of one or more files, read afresh on each pass."""

    def __init__(
        self, name: str, inputs: list[Unread], options: ReadOptions, comments: tuple[str, ...] = ()
    ) -> None:
        self.name = name
        self.parts = [
            _open_file(item, options, comments) if isinstance(item, Input) else item for item in inputs
        ]

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for part in self.parts for column in part.columns))

    @cached_property
    def files(self) -> list[str]:
        return [file for part in self.parts for file in part.files]

    @property
    def csv_style(self) -> CsvStyle:
        return self.parts[0].csv_style

    def rows(self) -> Iterator[Row]:
        """Every row, in order. A JSON row, or a row of one file among several, has only its own keys."""
        return (row for part in self.parts for _, row in part.records())

    def location(self, index: int) -> str:
        """Where the row with this index stands, as in "reviews.csv, line 7". It reads up to that row."""
        places = ((part, number) for part in self.parts for number, _ in part.records())
        part, number = next(islice(places, index, None))
        return part.place(number)


class PlainText(FilePart):
    """One row a line. Blank lines between texts are kept, so that results line up with the input."""

    def __init__(self, text: TextFile) -> None:
        super().__init__(text.source)
        self._text = text
        self.layout = f"plain text, {text.encoding}"

    @property
    def columns(self) -> list[str]:
        return ["text"]

    def records(self) -> Iterator[tuple[int, Row]]:
        last = 0
        for number, text in self.lines():
            for blank in range(last + 1, number):
                yield blank, {"text": ""}
            yield number, {"text": text}
            last = number

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank."""
        for number, line in enumerate(self._text.lines(MAX_LINE), 1):
            if not line.isspace() and line != "\x1a":  # DOS ends a file with Ctrl-Z.
                yield number, line.rstrip("\r\n")

    def sample(self) -> list[Row]:
        return []  # With one column there is nothing to choose.


def open_table(
    source: Source, options: ReadOptions = NO_OPTIONS, comments: tuple[str, ...] = ()
) -> TableReader:
    """In a text file, a line that begins with one of `comments` counts as blank."""
    return TableReader(describe(source), find_inputs(source, options), options, comments)


def content_digest(source: Source) -> str:
    """A digest of the column names and cells of a source's tables in memory. Its paths play no part."""
    digests = [open_data(item).fingerprint() for item in expand(source) if not isinstance(item, str)]
    return hashlib.sha256(" ".join(digests).encode()).hexdigest()


def find_inputs(source: Source, options: ReadOptions) -> list[Unread]:
    """What a source holds, before any file is read for its layout."""
    inputs: list[Unread] = []
    for location in expand(source):
        if not isinstance(location, str):
            inputs.append(open_data(location))
        elif is_hub(location):
            inputs.append(HubSet(location, options))
        elif not is_folder(location):
            inputs.append(Input(location))
        elif isinstance(contents := folder_contents(location, options), list):
            inputs.extend(map(Input, contents))
        else:
            inputs.append(contents)
    return inputs


def _open_file(source: Input, options: ReadOptions, comments: tuple[str, ...]) -> Part:
    """Content decides the format; the extension only says how much evidence a table needs."""
    for formats, meaning in _NOT_TABLES.items():
        if options.format in formats:
            raise UserError(f"data.format={options.format} is {meaning}.")
    if options.format == "parquet" or re.match(rb"PAR1[\x00-\x1f]", source.head):
        return ParquetFile(source)
    if options.format == "xlsx" or source.head.startswith(b"PK\3\4"):
        return Sheet(source, options)
    for magic, problem in _FOREIGN.items():
        if re.match(magic, source.head):
            raise UserError(f"{source.name} is {problem}.")
    if options.format is None and source.extension in (".parquet", ".pq"):
        return ParquetFile(source)

    text = TextFile(source, options.encoding, comments)
    lines = text.first_lines()
    zeros = sum(line.count("\0") for line in lines)
    if options.encoding is None and zeros > 8 + sum(map(len, lines)) // 500:
        raise UserError(f"{source.name} holds binary data, not text. If it is text, set data.encoding=.")
    if options.format is None and source.extension in (".xls", ".xlsx") and re.match(r"\s*<", "".join(lines)):
        raise UserError(f"{source.name} is HTML or XML under a workbook's name. Save it as .xlsx or CSV.")
    if options.format == "text":
        return PlainText(text)
    if options.format == "fasttext" or (options.format is None and is_fasttext(lines)):
        return FastTextFile(text)
    is_json = options.format in (None, "doccano") and (source.extension in _JSON or looks_like_json(lines))
    if is_json or options.format in ("json", "jsonl", "label_studio"):
        if options.format == "label_studio" or (options.format is None and is_label_studio(JsonFile(text))):
            return LabelStudioFile(text)
        return JsonFile(text)
    if options.format == "doccano":
        return DoccanoFile(text, ",", options)
    if options.format == "tsv":
        return DelimitedFile(text, options.separator or "\t", options)
    names_columns = bool(options.header or set(options.named_columns) - {"text"})
    if not source.extension and len(lines) > 1:  # A table of one column, on a pipe.
        names_columns = names_columns or any(lines[0].strip().lower() in names for names in TEXT_NAMES)
    is_table = options.format is not None or source.extension in (".csv", ".tsv", ".tab") or names_columns
    separator = find_separator(lines, options, is_table=is_table)
    return DelimitedFile(text, separator, options) if separator else PlainText(text)

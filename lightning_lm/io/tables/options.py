"""What a user can say about a data file where the reader cannot tell. `None` means: find it."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

from lightning_lm.errors import UserError, check_choice

FORMATS = ("csv", "tsv", "json", "jsonl", "text", "parquet", "xlsx")
EXPORT_FORMATS = ("fasttext", "doccano", "label_studio", "qualtrics", "surveymonkey")
BAG_FORMATS = ("uci", "libsvm", "ldac", "svmlight", "matrix_market")
IMAGE_FORMATS = (
    "image_list", "icdar", "mlt", "mjsynth", "easyocr", "paddleocr", "doctr", "mmocr", "tesstrain", "lmdb",
)  # fmt: skip
WORD_TEST_FORMATS = ("word_pairs", "analogies", "scws")
_FORMAT_ALIASES = {"txt": "text", "ndjson": "jsonl", "excel": "xlsx"}
SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """Typed as `data.text_column=`, `data.encoding=` and so on in every verb."""

    text_column: str | Sequence[str] | None = None
    pair_column: str | None = None
    label_column: str | Sequence[str] | None = None
    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    subset: str | None = None
    image_folder: str | None = None

    def __post_init__(self) -> None:
        # A config parser turns `sheet=2024` into a number and a list into its own container.
        for key in ("pair_column", "format", "encoding", "separator", "sheet", "subset", "image_folder"):
            if getattr(self, key) is not None:
                self._set(key, str(getattr(self, key)))
        for key in ("text_column", "label_column"):
            names = getattr(self, key)
            if isinstance(names, str | int | float):
                self._set(key, str(names))
            elif names is not None:
                self._set(key, tuple(map(str, names)) or None)

        if self.format is not None:
            name = self.format.lower().lstrip(".")
            self._set("format", _FORMAT_ALIASES.get(name, name))
            check_choice(
                "data.format",
                self.format,
                (*FORMATS, *EXPORT_FORMATS, *BAG_FORMATS, *IMAGE_FORMATS, *WORD_TEST_FORMATS),
            )
        if self.separator is not None:
            separator = SEPARATORS.get(self.separator.lower(), self.separator).replace("\\t", "\t")
            if len(separator) != 1 or separator in '"\r\n':
                raise UserError(
                    f"data.separator must be one character or one of {', '.join(SEPARATORS)}, "
                    f"not {self.separator!r}."
                )
            self._set("separator", separator)
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise UserError(
                    f"Unknown data.encoding '{self.encoding}'. Common ones are utf-8, utf-16 and cp1252."
                ) from None
            self._set("encoding", codecs.lookup(self.encoding).name)
        if self.header is not None and not isinstance(self.header, bool):
            raise UserError(f"data.header must be true or false, not {self.header!r}.")

    def _set(self, key: str, value: object) -> None:
        object.__setattr__(self, key, value)

    @property
    def named_columns(self) -> list[str]:
        named: list[str] = []
        for names in (self.text_column, self.pair_column, self.label_column):
            named += [names] if isinstance(names, str) else names or []
        return named


NO_OPTIONS = ReadOptions()

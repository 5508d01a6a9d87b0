"""The inputs of topic models and word vectors: documents, as texts or as lists of words."""

from collections.abc import Iterable, Iterator, Mapping

from lightning_lm.io.memory import is_data
from lightning_lm.io.tables.cells import cell_at, cell_text, string_list
from lightning_lm.io.tables.columns import Columns, columns_by_part
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.io.tables.reader import TableReader, open_table
from lightning_lm.io.tables.rows import Part, Row
from lightning_lm.io.texts import as_texts
from lightning_lm.tasks.words.corpus import WordTokenizer, as_words

#: A text, or a list of its words.
Document = str | list[str]


class Bag(list[str]):
    """A document's words in no order, so that neighbours mean nothing."""


def documents_of(table: TableReader, options: ReadOptions = NO_OPTIONS) -> Iterator[tuple[Row, Document]]:
    """Each row with its document. The columns are chosen at once, and the rows read later."""
    return ((row, document) for _, row, document in documents_by_part(table, options))


def documents_by_part(table: TableReader, options: ReadOptions) -> Iterator[tuple[Part, Row, Document]]:
    chosen = columns_by_part(table, options, labels=False, pairs=False, tokens=True)
    return ((part, row, _in_row(row, columns)) for part, columns in chosen for _, row in part.records())


def _in_row(row: Row, columns: Columns) -> Document:
    """As training reads it: with its title, and from within nested objects."""
    tokens = string_list(cell_at(row, columns.text))
    return columns.first_text(row) if tokens is None else as_words(tokens)


def _document(cell: object) -> Document:
    if isinstance(cell, Bag):
        return Bag(as_words(cell))
    tokens = string_list(cell)
    return cell_text(cell) if tokens is None else as_words(tokens)


def as_documents(data: object) -> list[Document]:
    """One text, a table in memory, or any iterable of texts and token lists. A missing value is empty."""
    if isinstance(data, Mapping) and any(isinstance(value, str) for value in data.values()):
        data = [data]  # one row
    if not is_data(data):
        items = list(data) if isinstance(data, Iterable) and not isinstance(data, str | bytes) else [data]
        if not is_data(items):
            as_texts("" if string_list(item) is not None else item for item in items)  # refuses other types
            return list(map(_document, items))
        data = items
    table = open_table(data)
    if next(table.rows(), None) is None:
        return []
    return [document for _, document in documents_of(table)]


def words_in(document: Document, tokenizer: WordTokenizer) -> list[str]:
    return tokenizer(document) if isinstance(document, str) else document

"""Reading a run's `curves.csv`, which a spreadsheet may have saved since."""

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.store.runs import Run

#: For each step, the values that were logged there.
Curves = dict[int, dict[str, float]]


def _number(cell: object) -> float | None:
    try:
        return float(str(cell).replace(",", "."))  # many locales write a decimal comma
    except ValueError:
        return None


def read_curves(run: Run) -> tuple[Curves, bool]:
    """The numbers in the file, and whether they are all that it holds."""
    if not storage.exists(run.path("curves.csv")):
        return {}, True
    try:
        table = list(open_table([run.path("curves.csv")], ReadOptions(header=True)).rows())
    except UserError:
        return {}, storage.read_bytes(run.path("curves.csv")).strip() == b"step"
    curves, whole = {}, True
    for row in table:
        cells = {name: _number(cell) for name, cell in row.items() if cell not in (None, "")}
        numbers = {name: value for name, value in cells.items() if value is not None}
        if "step" in numbers and numbers["step"].is_integer():
            whole &= len(numbers) == len(cells)
            curves[int(numbers.pop("step"))] = numbers
        else:
            whole &= not cells
    return curves, whole

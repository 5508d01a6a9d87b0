"""The one kind of progress bar."""

import sys
from typing import Any

from tqdm.auto import tqdm


def progress_bar(unit: str, total: float | None = None, *, delay: float = 5, **options: Any) -> tqdm:
    """On stderr, once the work has taken `delay` seconds. In a log file, it writes a line now and then."""
    return tqdm(
        unit=unit, total=total, delay=delay, mininterval=0.2 if sys.stderr.isatty() else 15, **options
    )

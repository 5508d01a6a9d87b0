"""What to tell a user whose device has run out of memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning_lm.errors import UserError
from lightning_lm.io.memory import is_instance


@contextmanager
def memory_advice(first: str, others: list[str]) -> Iterator[None]:
    """Answer a lack of memory with the `first` remedy, and then the `others`."""
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        signs = ("can't allocate memory", "RESOURCE_EXHAUSTED")  # of the CPU and of XLA
        typed = isinstance(error, MemoryError) or is_instance(error, "torch", "OutOfMemoryError")
        if not (typed or any(sign in str(error) for sign in signs)):
            raise
        advice = first + "".join(f" Or {remedy}." for remedy in others)
        raise UserError(f"The device ran out of memory. {advice}") from error

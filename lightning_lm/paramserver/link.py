"""How a worker reaches the shards."""

from typing import Any

POLL_SECONDS = 0.2


class JobFailed(RuntimeError):
    """A shard or a worker has died or no longer answers. The job must go back to its last snapshot."""


class Link:
    """Calls the methods of each shard's `Host`."""

    def __init__(self, shards: int) -> None:
        self.shards = shards
        #: The first thing to go wrong anywhere in the job. It ends every wait.
        self.failure: BaseException | None = None

    def call(self, shard: int, method: str, *arguments: Any) -> Any:
        """Start a call, and give a ticket for `wait`."""
        raise NotImplementedError

    def wait(self, ticket: Any) -> Any:
        raise NotImplementedError

    def fetch_early(self, ticket: Any) -> None:
        """Have the answer brought here as soon as there is one, and not only once it is waited for."""

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure

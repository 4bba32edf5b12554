"""The resource limits of queries, and the error that rejects a request."""

from dataclasses import dataclass

from kglids_ingest.errors import KGFarmError


class HttpError(KGFarmError):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class QueryLimits:
    timeout_seconds: float = 30
    max_rows: int = 1_000_000
    max_memory_mb: int = 1024
    max_query_kb: int = 256
    max_workers: int = 8
    """The maximum number of concurrent queries."""

    @property
    def max_result_mb(self) -> int:
        """A result is buffered completely, in several copies, so that a partial result is never sent."""
        return self.max_memory_mb // 4

    def check_query_size(self, byte_count: int) -> None:
        if byte_count > self.max_query_kb << 10:
            raise HttpError(f"The query exceeds {self.max_query_kb} kB. Split it, or raise --max-query-size.", 413)

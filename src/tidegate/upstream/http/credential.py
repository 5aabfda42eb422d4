"""What a transport needs of a credential that can change."""

from typing import Protocol

from tidegate.upstream.errors import UpstreamError


class Credential(Protocol):
    async def header(self) -> str:
        """A whole line, or none. Raises `Unavailable`."""

    def handle_auth_failure(
        self, status: int, challenge: str, sent_at: float, *, may_retry: bool
    ) -> UpstreamError | None:
        """For a 401 or 403. None says that the request is worth sending again."""

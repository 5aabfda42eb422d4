"""The header that a remote server gets, and what its refusal means."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence

from tidegate.config.auth.model import Account
from tidegate.config.model import Remote, ServerConfig
from tidegate.core.errors import UserError
from tidegate.identity.vault import Drawer
from tidegate.upstream.accounts.book import AccountBook
from tidegate.upstream.accounts.challenge import Challenge, bearer_challenge
from tidegate.upstream.accounts.sources import Source, has_expired, renewal_time
from tidegate.upstream.errors import FailureCode, Refused, SignInNeeded, Unavailable, UpstreamError
from tidegate.upstream.fetch import FetchError
from tidegate.wire.codec import Object

_BETWEEN_FORCED_RENEWALS = 10.0
_BETWEEN_FAILED_RENEWALS = 2.0


class Anonymous:
    """For whoever has no account at the server, which may or may not mind."""

    def __init__(self, account: Account) -> None:
        self.wants_sign_in = account.type != "oauth"
        self.challenge: Challenge | None = None
        self._account = account

    async def header(self) -> str:
        if self._account.type != "oauth":
            raise SignInNeeded
        return ""

    def take_refusal(
        self, status: int, challenge: str, sent_at: float, *, may_retry: bool
    ) -> UpstreamError | None:
        asked = bearer_challenge(challenge)
        if asked is None and (self._account.is_guessed or status != 401):
            return Refused(status)
        self.challenge, self.wants_sign_in = asked, True
        return SignInNeeded()


class Renewing:
    """A token that is fetched when first needed, and again by one task when it runs out."""

    def __init__(self, source: Source, on_tokens: Callable[[Sequence[str]], None]) -> None:
        self.secrets: set[str] = set()
        """With the tokens that it has sent lately, which a server's errors must not show."""
        self.wants_sign_in = False
        self._source = source
        self._on_tokens = on_tokens
        self._tokens: Object = {}
        self._recent: deque[str] = deque()
        self._line = ""
        self._rejected: str | None = None
        self._renew_at = self._obtained_at = 0.0
        self._forced_at = -_BETWEEN_FORCED_RENEWALS
        self._renewal: asyncio.Task[Unavailable | None] | None = None

    async def header(self) -> str:
        if time.time() >= self._renew_at:
            if self._renewal is None or self._renewal.done():
                self._renewal = self._source.book.background.spawn(self._renew())
            # Shielded, since a refresh that is cut short loses the account.
            if failure := await asyncio.shield(self._renewal):
                raise type(failure)(str(failure))
        return self._line

    def take_refusal(
        self, status: int, challenge: str, sent_at: float, *, may_retry: bool
    ) -> UpstreamError | None:
        asked = bearer_challenge(challenge) or Challenge()
        if status == 403 and self._source.account.type == "key":
            return SignInNeeded(
                "does not let the user's key do that (HTTP 403)", FailureCode.CREDENTIALS_REFUSED
            )
        if status == 403:
            return self._step_up(asked)
        now = time.monotonic()
        if may_retry and (sent_at < self._obtained_at or not self._renew_at):
            return None
        if may_retry and now > self._forced_at + _BETWEEN_FORCED_RENEWALS:
            self._rejected, self._renew_at, self._forced_at = self._tokens["access_token"], 0, now
            return None
        if not self._source.account.is_connected_by_hand:
            return Unavailable(
                "refused the token that the gateway obtained for it",
                FailureCode.CREDENTIALS_REFUSED,
            )
        self.wants_sign_in = True
        return SignInNeeded("no longer accepts the user's account")

    def _step_up(self, asked: Challenge) -> UpstreamError:
        """Only for scopes that have not been asked for yet, or the user would go round for ever."""
        source, tokens = self._source, self._tokens
        is_more = not set(asked.scopes) <= set(tokens.get("scopes", ()))
        if source.account.type != "oauth" or asked.error != "insufficient_scope" or not is_more:
            return Unavailable(
                "does not let this account do that (HTTP 403)", FailureCode.CREDENTIALS_REFUSED
            )
        wanted = {"wanted": list(asked.scopes)}
        source.book.background.spawn(source.book.vault.amend(source.drawer, tokens, wanted))
        return SignInNeeded("needs more permissions on the user's account")

    async def _renew(self) -> Unavailable | None:
        try:
            tokens = await self._source.obtain(self._rejected)
        except SignInNeeded as needed:
            self.wants_sign_in = True
            return needed
        except (FetchError, UserError) as error:
            if self._tokens and not self._rejected and not has_expired(self._tokens):
                self._renew_at = time.time() + _BETWEEN_FAILED_RENEWALS
                return None
            cause = error if isinstance(error, FetchError) else "the gateway's database failed"
            return Unavailable(
                f"needs a token, and none could be had: {cause}", FailureCode.CREDENTIALS_REFUSED
            )
        self._take(tokens, max(renewal_time(tokens), time.time() + 0.2))
        return None

    def _take(self, tokens: Object, renew_at: float) -> None:
        token, header = tokens["access_token"], self._source.account.header.lower()
        if token not in self.secrets:
            self._recent.append(token)
            self.secrets.add(token)
        if len(self._recent) > 3:
            self.secrets.discard(self._recent.popleft())
        self._on_tokens(self._recent)
        self._line = f"{header}: {'Bearer ' * (header == 'authorization')}{token}\r\n"
        self._tokens, self._rejected, self.wants_sign_in = tokens, None, False
        self._renew_at, self._obtained_at = renew_at, time.monotonic()


def credential_for(
    server: ServerConfig,
    book: AccountBook,
    person: str | None,
    on_tokens: Callable[[Sequence[str]], None],
) -> Anonymous | Renewing | None:
    """`on_tokens` is told the latest few, before the newest is sent."""
    if server.account is None or not isinstance(server.address, Remote):
        return None
    if person is None and server.account.type != "client_credentials":
        return Anonymous(server.account)
    drawer = Drawer(person or "", server.name)
    credential = Renewing(Source(book, drawer, server.address.url, server.account), on_tokens)
    credential.secrets |= server.secrets
    return credential

"""How reaching a server goes wrong. Each message completes a sentence about "the server"."""

from enum import StrEnum, auto

from tidegate.core.verdict import Reason

_NOT_PROCESSED_STATUSES = (301, 401, 403, 404, 405, 406, 407, 408, 411, 413, 415, 421, 429, 431)


class FailureCode(StrEnum):
    """Why a server is not ready, for code that acts on the cause. `doctor` prints the values."""

    SERVER_FAILED = auto()
    """Whatever is none of the others."""
    PROGRAM_MISSING = auto()
    PROGRAM_UNUSABLE = auto()
    CWD_MISSING = auto()
    LOCK_MISMATCH = auto()
    SANDBOX_FAILED = auto()
    INSTALL_FAILED = auto()
    SERVER_EXITS = auto()
    TLS_FAILED = auto()
    UNREACHABLE = auto()
    CREDENTIALS_REFUSED = auto()
    WRONG_URL = auto()
    START_TIMEOUT = auto()
    STILL_LISTING = "server_silent"


class GatewayPhrase(StrEnum):
    """The parts of error messages that assume a gateway with a config. The inspector has neither, and swaps them."""

    TIMEOUT_SETTING = "(start_timeout)"
    MESSAGE_LIMIT_SETTING = "limits.max_message"
    CHECK_HEADERS = "check the credentials in its headers"
    CORRECT_URL = "put its final address in the config"
    OWN_SESSION = "the gateway's session"


class UpstreamError(Exception):
    """The request left the gateway, so it is never sent again."""

    reason = Reason.SERVER_FAILED
    may_have_run = True
    quotes_server = False

    def __init__(self, problem: str, code: FailureCode = FailureCode.SERVER_FAILED) -> None:
        super().__init__(problem)
        self.code = code


class UpstreamProtocolError(UpstreamError):
    """A protocol error to a request of the gateway's own."""

    quotes_server = True


class TimedOut(UpstreamError):
    reason = Reason.SERVER_TIMEOUT


class Disconnected(UpstreamError):
    """The process or stream ended with the request unanswered."""


class Unavailable(UpstreamError):
    """The request never reached the server's code."""

    reason = Reason.SERVER_UNAVAILABLE
    may_have_run = False


class TooManyCalls(UpstreamError):
    reason = Reason.TOO_MANY_CALLS


class UpstreamUnreachable(Unavailable):
    """No connection could be made."""


class SignInNeeded(Unavailable):
    reason = Reason.SIGN_IN_REQUIRED

    def __init__(
        self, problem: str = "needs the user's own account", code: FailureCode = FailureCode.SERVER_FAILED
    ) -> None:
        super().__init__(problem, code)


class DefinitionChanged(Unavailable):
    reason = Reason.DEFINITION_CHANGED


class StaleConnection(Unavailable):
    """Turned away because the connection is no more. A new one may carry the same request."""


class UpstreamHttpError(UpstreamError):
    """An HTTP error that holds no answer to the request."""

    def __init__(self, status: int, detail: str = "") -> None:
        self.quotes_server = bool(detail) and status >= 400 and status not in (401, 403)
        if status in (401, 403):
            detail = GatewayPhrase.CHECK_HEADERS
        elif 300 <= status < 400:
            detail = GatewayPhrase.CORRECT_URL
        super().__init__(f"answered HTTP {status}" + (f": {detail}" if detail else ""))
        if status in (401, 403):
            self.code = FailureCode.CREDENTIALS_REFUSED
        elif 300 <= status < 400 or status in (400, 404, 405):
            self.code = FailureCode.WRONG_URL
        self.status = status
        self.detail = detail
        self.may_have_run = status not in _NOT_PROCESSED_STATUSES


def unavailable_error(cause: UpstreamError | str | None) -> Unavailable:
    """For a request that was not sent, because of what went wrong before it."""
    error = (SignInNeeded if isinstance(cause, SignInNeeded) else Unavailable)(str(cause))
    if isinstance(cause, UpstreamError):
        error.code, error.quotes_server = cause.code, cause.quotes_server
    return error


def too_large_error(limit: int) -> UpstreamError:
    return UpstreamError(f"sent a message over {GatewayPhrase.MESSAGE_LIMIT_SETTING} ({limit:,} bytes)")

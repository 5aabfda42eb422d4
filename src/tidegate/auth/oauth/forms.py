"""Parses forms and query strings, and defines the error that OAuth routes and pages raise."""

from urllib.parse import parse_qsl

from tidegate.core.net.request import HttpRequest

MAX_BODY_BYTES, MAX_FIELDS = 64_000, 50
START_AGAIN_ADVICE = "Go back to your app, and connect again."
CONTACT_ADMIN_ADVICE = "Show this to whoever runs the gateway."


class OAuthError(Exception):
    """A refused request. A program gets the code and the cause; a person gets a page with the cause and the advice."""

    def __init__(
        self,
        code: str,
        cause: str,
        advice: str = START_AGAIN_ADVICE,
        *,
        status: int = 400,
        user: str | None = None,
        client: str | None = None,
        redirect_uri: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.code, self.advice, self.status = code, advice, status
        self.user, self.client = user, client
        self.rejected_redirect_uri = redirect_uri
        """A redirect URI that was refused. It is a stranger's text, so it goes to the audit log and never on a page."""
        self.redirect_url: str | None = None
        """The URL that reports this error to the client."""
        self.redirects_immediately = False
        self.onward_path: str | None = None
        """A page of the console, from which the person can sign in and go on."""
        self.session_user: object = None
        """Who is signed in, if the page is to offer to sign them out."""


class FormFields(dict[str, str]):
    """The fields of a form or query. Indexing a missing one raises `invalid_request`."""

    def __missing__(self, name: str) -> str:
        raise OAuthError("invalid_request", f"The request has no `{name}`.")


def parse_fields(text: str, max_fields: int = MAX_FIELDS) -> FormFields:
    """Parse URL-encoded fields. An empty field counts as absent, and a repeated one is an error."""
    try:
        pairs = parse_qsl(text, max_num_fields=max_fields)
    except ValueError:
        raise OAuthError("invalid_request", f"The request has over {max_fields} fields.") from None
    if sum(name == "resource" for name, _ in pairs) > 1:
        raise OAuthError("invalid_target", "A token is for one `resource`.")
    if len(fields := FormFields(pairs)) < len(pairs):
        raise OAuthError("invalid_request", "The request has a parameter twice.")
    return fields


async def read_form(request: HttpRequest, limit: int = MAX_BODY_BYTES, max_fields: int = MAX_FIELDS) -> FormFields:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/x-www-form-urlencoded":
        raise OAuthError("invalid_request", "Content-Type must be application/x-www-form-urlencoded.")
    return parse_fields((await request.body(limit)).decode(errors="replace"), max_fields)

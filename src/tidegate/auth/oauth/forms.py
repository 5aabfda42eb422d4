"""What a request says, and how it is refused."""

from urllib.parse import parse_qsl

from tidegate.core.net.request import HttpRequest

MAX_BODY_BYTES, MAX_FIELDS = 64_000, 50
START_AGAIN_ADVICE = "Go back to your app, and connect again."
CONTACT_ADMIN_ADVICE = "Show this to whoever runs the gateway."


class OAuthError(Exception):
    """A program gets the code and the cause. A person gets a page with the cause and the advice."""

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
        """One that was turned down. It is a stranger's text, so for the audit and no page."""
        self.redirect_url: str | None = None
        """Where the client is to learn of it."""
        self.redirects_immediately = False
        self.session_user: object = None
        """Who is signed in, if the page is to offer to sign them out."""


class FormFields(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise OAuthError("invalid_request", f"The request has no `{name}`.")


def parse_fields(text: str, max_fields: int = MAX_FIELDS) -> FormFields:
    """An empty one counts as absent."""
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

"""What a request says, and how it is refused."""

from urllib.parse import parse_qsl

from tidegate.endpoint.http.request import Request

MAX_BODY, MAX_FIELDS = 64_000, 50
START_AGAIN = "Go back to your app, and connect again."
TELL_AN_ADMINISTRATOR = "Show this to whoever runs the gateway."


class Refusal(Exception):
    """A program gets the code and the cause. A person gets a page with the cause and the advice."""

    def __init__(
        self,
        code: str,
        cause: str,
        advice: str = START_AGAIN,
        *,
        status: int = 400,
        user: str | None = None,
        client: str | None = None,
        redirect_uri: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.code, self.advice, self.status = code, advice, status
        self.user, self.client = user, client
        self.redirect_uri = redirect_uri
        """One that was turned down. It is a stranger's text, so for the audit and no page."""
        self.return_to: str | None = None
        """Where the client is to learn of it."""
        self.returns_at_once = False
        self.visitor: object = None
        """Who is signed in, if the page is to offer to sign them out."""


class Fields(dict[str, str]):
    def __missing__(self, name: str) -> str:
        raise Refusal("invalid_request", f"The request has no `{name}`.")


def fields_of(text: str, most: int = MAX_FIELDS) -> Fields:
    """An empty one counts as absent."""
    try:
        pairs = parse_qsl(text, max_num_fields=most)
    except ValueError:
        raise Refusal("invalid_request", f"The request has over {most} fields.") from None
    if sum(name == "resource" for name, _ in pairs) > 1:
        raise Refusal("invalid_target", "A token is for one `resource`.")
    if len(fields := Fields(pairs)) < len(pairs):
        raise Refusal("invalid_request", "The request has a parameter twice.")
    return fields


async def form_of(request: Request, limit: int = MAX_BODY, most: int = MAX_FIELDS) -> Fields:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/x-www-form-urlencoded":
        raise Refusal("invalid_request", "Content-Type must be application/x-www-form-urlencoded.")
    return fields_of((await request.body(limit)).decode(errors="replace"), most)

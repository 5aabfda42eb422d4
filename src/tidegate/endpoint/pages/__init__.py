"""Pages for people. They run no script, load nothing from elsewhere, and cannot be framed."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tidegate.core.text import printable
from tidegate.endpoint.http.request import Request

_STYLE = files(__package__).joinpath("style.css").read_text()
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest())
# No form-action: browsers hold it against the redirect that follows a form, to a client or server.
_POLICY = b"default-src 'none'; style-src 'sha256-%b'; frame-ancestors 'none'; base-uri 'none'"
_PRIVATE = [(b"cache-control", b"no-store"), (b"referrer-policy", b"same-origin")]
_HEADERS = [
    (b"content-security-policy", _POLICY % _STYLE_HASH),
    (b"x-frame-options", b"DENY"),
    (b"x-content-type-options", b"nosniff"),
    *_PRIVATE,
]


def _harmless(value: object) -> object:
    """Escaping leaves the characters that reorder text, and could disguise a name or a host."""
    return printable(value) if type(value) is str else value


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_harmless,
    trim_blocks=True,
    lstrip_blocks=True,
)


async def show(request: Request, template: str, status: int = 200, **values: Any) -> None:
    page = _templates.get_template(f"{template}.html").render(values, style=Markup(_STYLE))
    request.response_headers += _HEADERS
    await request.respond(status, page.encode(), b"text/html; charset=utf-8")


async def redirect(request: Request, url: str) -> None:
    request.response_headers += [(b"location", url.encode("latin-1")), *_PRIVATE]
    await request.respond(302 if request.method == "GET" else 303)

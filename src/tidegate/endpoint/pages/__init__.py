"""Pages for people. They run only our script, load nothing from elsewhere, and cannot be framed."""

import base64
import hashlib
import re
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tidegate.core.text import printable
from tidegate.endpoint.http.request import Request

PALETTE = files(__package__).joinpath("palette.css").read_text()
SESSION_SCRIPT = files(__package__).joinpath("session.js").read_text()

_STYLE = PALETTE + files(__package__).joinpath("style.css").read_text()
_ALLOWED = "; ".join(
    f"{kind}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
    for kind, text in (("style", _STYLE), ("script", SESSION_SCRIPT))
)
_PRIVATE = [(b"cache-control", b"no-store"), (b"referrer-policy", b"same-origin")]


def templates_of(package: str) -> Environment:
    templates = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_harmless,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters["prose"] = _prose
    return templates


def _harmless(value: object) -> object:
    """Escaping leaves the characters that reorder text, and could disguise a name or a host."""
    return printable(value) if type(value) is str else value


def _prose(message: str) -> Markup:
    """Messages are written for terminals too, with code in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(message)))))


_templates = templates_of(__name__)
_templates.globals |= {"style": Markup(_STYLE), "script": Markup(SESSION_SCRIPT)}


def is_browser(request: Request) -> bool:
    """As against a program, which runs no script and is not lured to other servers."""
    is_navigation = request.headers.get("sec-fetch-mode") == "navigate"
    return is_navigation or request.headers.get("user-agent", "").startswith("Mozilla/")


async def show(request: Request, template: str, status: int = 200, **values: Any) -> None:
    page = _templates.get_template(f"{template}.html").render(
        values, is_browser=is_browser(request)
    )
    # No form-action: browsers hold it against the redirect after a form, to a client or server.
    await send(request, status, page, _ALLOWED)


async def send(request: Request, status: int, page: str, allowed: str) -> None:
    """`allowed` is what the page may load, in the terms of a content security policy."""
    policy = f"default-src 'none'; {allowed}; frame-ancestors 'none'; base-uri 'none'"
    request.response_headers += [
        (b"content-security-policy", policy.encode()),
        (b"x-frame-options", b"DENY"),
        (b"x-content-type-options", b"nosniff"),
        *_PRIVATE,
    ]
    await request.respond(status, page.encode(errors="replace"), b"text/html; charset=utf-8")


async def redirect(request: Request, url: str, status: int | None = None) -> None:
    request.response_headers += [(b"location", url.encode("latin-1")), *_PRIVATE]
    await request.respond(status or (302 if request.method == "GET" else 303))

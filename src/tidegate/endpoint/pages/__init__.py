"""Pages for people. They run only our script, load nothing from elsewhere, and cannot be framed."""

import base64
import hashlib
import re
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tidegate.core.net.request import HttpRequest
from tidegate.core.text import printable

PALETTE = files(__package__).joinpath("palette.css").read_text()
SESSION_SCRIPT = files(__package__).joinpath("session.js").read_text()

_STYLE = PALETTE + files(__package__).joinpath("style.css").read_text()
_CSP_SOURCES = "; ".join(
    f"{kind}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
    for kind, text in (("style", _STYLE), ("script", SESSION_SCRIPT))
)
_PRIVATE_HEADERS = [(b"cache-control", b"no-store"), (b"referrer-policy", b"same-origin")]


def template_environment(package: str) -> Environment:
    templates = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_make_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters["prose"] = _backticks_to_code
    return templates


def _make_printable(value: object) -> object:
    """Escaping leaves the characters that reorder text, and could disguise a name or a host."""
    return printable(value) if type(value) is str else value


def _backticks_to_code(message: str) -> Markup:
    """Messages are written for terminals too, with code in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(message)))))


_templates = template_environment(__name__)
_templates.globals |= {"style": Markup(_STYLE), "script": Markup(SESSION_SCRIPT)}


def is_browser(request: HttpRequest) -> bool:
    """As against a program, which runs no script and is not lured to other servers."""
    is_navigation = request.headers.get("sec-fetch-mode") == "navigate"
    return is_navigation or request.headers.get("user-agent", "").startswith("Mozilla/")


async def render(request: HttpRequest, template: str, status: int = 200, **values: Any) -> None:
    page = _templates.get_template(f"{template}.html").render(values, is_browser=is_browser(request))
    # No form-action: browsers hold it against the redirect after a form, to a client or server.
    await send_html(request, status, page, _CSP_SOURCES)


async def send_html(request: HttpRequest, status: int, page: str, csp_sources: str) -> None:
    """`allowed` is what the page may load, in the terms of a content security policy."""
    policy = f"default-src 'none'; {csp_sources}; frame-ancestors 'none'; base-uri 'none'"
    request.response_headers += [
        (b"content-security-policy", policy.encode()),
        (b"x-frame-options", b"DENY"),
        (b"x-content-type-options", b"nosniff"),
        *_PRIVATE_HEADERS,
    ]
    await request.respond(status, page.encode(errors="replace"), b"text/html; charset=utf-8")


async def redirect(request: HttpRequest, url: str, status: int | None = None) -> None:
    request.response_headers += [(b"location", url.encode("latin-1")), *_PRIVATE_HEADERS]
    await request.respond(status or (302 if request.method == "GET" else 303))

"""Templates and assets, and the policy under which a browser gets them."""

import asyncio
import hashlib
from importlib.resources import files
from typing import Any

from tidegate import __version__
from tidegate.console import wording
from tidegate.endpoint import pages
from tidegate.endpoint.http.request import HttpError, Request

ASSETS_PATH = "/console/assets/"

_ALLOWED = (
    "style-src 'self'; script-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "form-action 'self'"
)
_FOLDER = files(__package__) / "assets"
_SCRIPT = pages.SESSION_SCRIPT.encode() + (_FOLDER / "console.js").read_bytes()
_ASSETS = {
    "console.css": (b"text/css", pages.PALETTE.encode() + (_FOLDER / "console.css").read_bytes()),
    "console.js": (b"text/javascript", _SCRIPT),
    "icon.svg": (b"image/svg+xml", (_FOLDER / "icon.svg").read_bytes()),
}
_EDITION = hashlib.sha256(b"".join(content for _, content in _ASSETS.values())).hexdigest()[:12]

_templates = pages.templates_of(str(__package__))
_templates.filters |= wording.FILTERS
_templates.globals |= {"edition": _EDITION, "version": __version__, "done": wording.DONE}


def is_refresh(request: Request) -> bool:
    """Whether an open page is asking for news by itself."""
    return "tidegate-refresh" in request.headers


async def show(request: Request, template: str, status: int, values: dict[str, Any]) -> None:
    # In a thread, so that calls go on while a template is compiled or a long page is filled.
    page = await asyncio.to_thread(
        lambda: _templates.get_template(f"{template}.html").render(values)
    )
    await pages.send(request, status, page, _ALLOWED)


async def send_asset(request: Request, path: str) -> None:
    if (asset := _ASSETS.get(path.removeprefix(ASSETS_PATH))) is None:
        raise HttpError(404, "Nothing is here.")
    request.response_headers += [
        (b"cache-control", b"public, max-age=31536000, immutable"),
        (b"x-content-type-options", b"nosniff"),
    ]
    await request.respond(200, asset[1], asset[0] + b"; charset=utf-8")

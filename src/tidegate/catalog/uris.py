"""The public URIs of a server's resources, which are unique across servers.

`file:///a` on `docs` becomes `tidegate://docs/file:///a`. The original is kept whole, so the mapping needs no table,
and also works for templates and for URIs that no list mentions.
"""

import re

from tidegate.core.wire.codec import Object
from tidegate.core.wire.results import content_blocks

_GATEWAY_SCHEME = "tidegate://"
_APP_SCHEME = "ui://"  # Hosts of MCP Apps insist on this scheme, so it stays in front.
_FLAT_APP_KEY = "ui/resourceUri"


def public_uri(label: str, uri: str) -> str:
    if not label:
        return uri
    if uri.startswith(_APP_SCHEME):
        return f"{_APP_SCHEME}{label}/{uri.removeprefix(_APP_SCHEME)}"
    return f"{_GATEWAY_SCHEME}{label}/{uri}"


def split_uri(uri: str) -> tuple[str, str] | None:
    """Split a public URI into its server's label and the original URI. Return None for any other URI."""
    for scheme, restored in ((_GATEWAY_SCHEME, ""), (_APP_SCHEME, _APP_SCHEME)):
        if uri.startswith(scheme):
            label, slash, rest = uri.removeprefix(scheme).partition("/")
            return (label, restored + rest) if slash and label else None
    return None


def may_match_template(template: str, uri: str) -> bool:
    """Return whether the template's literal parts appear in the URI, in order. The server makes the real decision."""
    first, *others = re.split(r"\{[^{}]*\}", template)
    if not uri.startswith(first):
        return False
    position = len(first)
    for literal in others:
        position = uri.find(literal, position)
        if position < 0:
            return False
        position += len(literal)
    return bool(others) or uri == first


def with_public_app_uri(label: str, value: Object) -> Object:
    """Return the tool or result with the URI of its MCP App, in `_meta`, made public."""
    meta = value.get("_meta")
    if not meta:
        return value
    meta = dict(meta)
    if isinstance(meta.get(_FLAT_APP_KEY), str):
        meta[_FLAT_APP_KEY] = public_uri(label, meta[_FLAT_APP_KEY])
    app = meta.get("ui")
    if isinstance(app, dict) and isinstance(app.get("resourceUri"), str):
        meta["ui"] = app | {"resourceUri": public_uri(label, app["resourceUri"])}
    return value | {"_meta": meta}


def with_public_uris(label: str, method: str, result: Object) -> Object:
    """Make public every URI field that the protocol defines in a result, partly in place. Text is never touched."""
    resources = list(result["contents"]) if method == "resources/read" else []
    for block in content_blocks(method, result):
        if block["type"] == "resource_link":
            resources.append(block)
        elif block["type"] == "resource":
            resources.append(block["resource"])
    for resource in resources:
        resource["uri"] = public_uri(label, resource["uri"])
    return with_public_app_uri(label, result)

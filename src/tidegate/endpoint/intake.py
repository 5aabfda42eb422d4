"""Taking from a client's request what the pipeline may see, and nothing else."""

from functools import lru_cache

from tidegate.core.apps import is_app_name
from tidegate.core.call import Caller, ClientTraits
from tidegate.core.principal import Principal
from tidegate.wire.capabilities import understood
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import is_id
from tidegate.wire.revisions import (
    CLIENT_CAPABILITIES,
    CLIENT_INFO,
    GATEWAY_META,
    LOG_LEVEL,
    PROTOCOL_VERSION,
    RELATED_TASK,
    Era,
)

_UNKNOWN_TRAITS = ClientTraits(Era.MODERN)
_ENVELOPE_KEYS = frozenset(
    {PROTOCOL_VERSION, CLIENT_CAPABILITIES, CLIENT_INFO, LOG_LEVEL, RELATED_TASK}
)


def client_traits_for(era: Era, capabilities: Object) -> ClientTraits:
    return ClientTraits(era, understood(capabilities))


def is_known_app(client_info: object) -> bool:
    return type(client_info) is dict and is_app_name(client_info.get("name"))


def sanitize_params(message: Object) -> Object:
    """The params without the envelope, unset fields, or claims in the gateway's name."""
    params: Object = message.get("params") or {}
    if meta := params.pop("_meta", None):
        kept = {
            key: value
            for key, value in meta.items()
            if key not in _ENVELOPE_KEYS and not key.startswith(GATEWAY_META)
        }
        if not is_id(kept.get("progressToken", 0)):
            del kept["progressToken"]
        if kept:
            params["_meta"] = kept
    if None in params.values():
        return {key: value for key, value in params.items() if value is not None}
    return params


@lru_cache(maxsize=4096)
def caller_for(
    principal: Principal,
    server: str | None = None,
    profile: str | None = None,
    searches: bool = False,
    is_app: bool = False,
) -> Caller:
    """Who has come to which endpoint. Their request has yet to tell their traits."""
    return Caller(principal, _UNKNOWN_TRAITS, server, profile, searches, is_app)

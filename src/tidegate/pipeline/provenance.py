"""Saying in a result where it came from."""

from tidegate.config.model import ServerConfig
from tidegate.core.call import Call
from tidegate.core.clock import timestamp
from tidegate.wire.codec import Object
from tidegate.wire.revisions import GATEWAY_META

KEY = GATEWAY_META + "provenance"


def stamp(call: Call, server: ServerConfig, result: Object) -> None:
    origin = {"server": server.name, "time": timestamp(), "callId": call.id}
    if server.owner:
        origin["owner"] = server.owner
    for holder in (result, *result["contents"]) if call.method == "resources/read" else (result,):
        holder["_meta"] = holder["_meta"] | {KEY: origin} if "_meta" in holder else {KEY: origin}

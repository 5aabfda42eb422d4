"""Saying in a result where it came from."""

from tidegate.config.servers import ServerConfig
from tidegate.core.call import Call
from tidegate.core.clock import timestamp
from tidegate.core.wire.codec import Object
from tidegate.core.wire.revisions import GATEWAY_META

PROVENANCE_KEY = GATEWAY_META + "provenance"


def add_provenance(call: Call, server: ServerConfig, result: Object) -> None:
    origin = {"server": server.name, "time": timestamp(), "callId": call.id}
    if server.owner:
        origin["owner"] = server.owner
    for part in (result, *result["contents"]) if call.method == "resources/read" else (result,):
        part["_meta"] = part["_meta"] | {PROVENANCE_KEY: origin} if "_meta" in part else {PROVENANCE_KEY: origin}

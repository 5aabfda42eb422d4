"""A server's result as its caller gets it: filtered, with public URIs, capped and stamped."""

from functools import partial

from tidegate.catalog import uris
from tidegate.core.call import Call
from tidegate.core.markers import removal_notice
from tidegate.core.verdict import WARNING_KEY
from tidegate.core.wire.codec import Object
from tidegate.pipeline import provenance
from tidegate.pipeline.output.cap import OutputCap, output_limit_for
from tidegate.pipeline.router import CallTarget
from tidegate.pipeline.snapshot import Snapshot


def finalize_result(snapshot: Snapshot, call: Call, target: CallTarget, result: Object, cap: OutputCap) -> Object:
    if result["resultType"] != "complete":
        return result
    server, item = target.server.config, target.item
    if call.method == "resources/read" and not snapshot.access.is_unrestricted(call.caller):
        may_read = partial(snapshot.access.can_read, call.caller, server.name)
        result["contents"] = [one for one in result["contents"] if may_read(str(one.get("uri")))]
    if target.uri_label:
        result = uris.with_public_uris(target.uri_label, call.method, result)
    if item and call.method == "tools/call":
        limit = output_limit_for(item, server, snapshot.config.limits)
        result = cap.apply(call, limit, result, item.definition.get("outputSchema"), limit)
        # After the cap, so that it is on the first page.
        if "_meta" in result and (removed := result["_meta"].get(WARNING_KEY, {}).get("removed")):
            result["content"] = [*result["content"], {"type": "text", "text": removal_notice(removed)}]
    provenance.add_provenance(call, server, result)
    return result

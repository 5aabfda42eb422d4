"""What a caller gets when a server answers with a protocol error."""

from tidegate.core.call import Call
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND, RpcError
from tidegate.core.wire.results import without_claims
from tidegate.pipeline.refusals import resource_not_found
from tidegate.pipeline.router import CallTarget

MAX_ERROR_LENGTH = 20_000
"""A model reads it, as it would a result."""


def translate_error(call: Call, target: CallTarget, error: RpcError, *, mask_not_found: bool) -> Object:
    """Raises the error that the caller is to see, unless a result says the same better."""
    # The gateway declares these for all its servers, so it cannot say that it lacks them.
    if error.code == METHOD_NOT_FOUND and call.method == "completion/complete":
        return {"resultType": "complete", "completion": {"values": []}}
    # Where resources can be withheld, a missing one must look the same as those.
    is_missing = mask_not_found and error.code in (RESOURCE_NOT_FOUND, INVALID_PARAMS)
    if call.method.startswith("resources/") and (is_missing or error.code == METHOD_NOT_FOUND):
        raise resource_not_found(call.params["uri"])
    if (excess := len(error.message) - MAX_ERROR_LENGTH) > 0:
        note = f" [This error is truncated: {excess:,} more characters are left out.]"
        error.body["message"] = error.message[:MAX_ERROR_LENGTH] + note
    if type(error.body.get("data")) is dict:
        data = error.body["data"] = without_claims(error.body["data"])
        if call.method == "resources/read" and data.get("uri") == target.params["uri"]:
            data["uri"] = call.params["uri"]
    raise error

"""Encodes callers for messages between replicas, and turns the replies and failures into results and errors."""

from typing import Any

from tidegate.core.call import Caller, ClientTraits
from tidegate.core.principal import Principal
from tidegate.core.verdict import MAY_HAVE_RUN
from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from tidegate.core.wire.revisions import Era
from tidegate.store.cluster.rpc import ReplicaUnreachable


def encode_caller(caller: Caller) -> list[Any]:
    """Encode a caller as a list. `is_app` is left out, and travels separately where it matters."""
    (user, client, groups), traits = caller.principal, caller.traits
    trait_fields = traits.era.name, traits.capabilities.decode()
    return [user, client, sorted(groups), *trait_fields, *caller.endpoint]


def decode_caller(fields: list[Any]) -> Caller:
    user, client, groups, era, capabilities, *endpoint = fields
    traits = ClientTraits(Era[era], capabilities.encode())
    return Caller(Principal(user, client, frozenset(groups)), traits, *endpoint)


def unwrap_result(response: Object | None) -> Object:
    """Return the result of a JSON-RPC response, or raise its error. None stands for a cancelled request."""
    if response and "result" in response:
        return dict(response["result"])
    raise RpcError.relayed(response["error"] if response else "The request was cancelled.")


def unreachable_error(error: ReplicaUnreachable, *, is_task: bool) -> RpcError:
    """Return the error for a client whose call or task is held by a replica that does not answer."""
    if not error.is_gone:
        problem = "The gateway's replica that holds this call cannot be reached just now."
        return RpcError(INTERNAL_ERROR, f"{problem} {MAY_HAVE_RUN}")
    problem = "Task not found" if is_task else "This call has ended"
    return RpcError(INVALID_PARAMS, f"{problem}: the gateway's replica that held it has gone. {MAY_HAVE_RUN}")

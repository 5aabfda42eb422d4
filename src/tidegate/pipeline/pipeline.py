"""The life of a call."""

import logging
from collections.abc import Callable

from tidegate.catalog import uris
from tidegate.core.call import Call, Caller, Notify
from tidegate.core.verdict import Deny, Reason, Verdict
from tidegate.guards.arguments import check_arguments
from tidegate.guards.headers import check_headers
from tidegate.guards.in_flight import InFlight
from tidegate.pipeline.errors import answer_to_error
from tidegate.pipeline.overview import LISTS, Overview
from tidegate.pipeline.refusals import Failed, failure, refusal
from tidegate.pipeline.router import Router, Target
from tidegate.pipeline.subscriptions import Subscriptions
from tidegate.upstream.errors import UpstreamError
from tidegate.upstream.fleet import Fleet
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RpcError

log = logging.getLogger(__name__)

ON_CALL = (check_headers, check_arguments)


class Pipeline:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._router = Router(fleet.servers)
        self.overview = Overview(self._router)
        self._in_flight = InFlight()
        self._subscriptions = Subscriptions(self._router)

    async def handle(self, call: Call) -> Object:
        """The result of a request. A protocol error is raised as `RpcError`."""
        if call.method in LISTS:
            return await self.overview.list(call)
        principal = call.caller.principal
        if verdict := self._in_flight.enter(principal):
            return refusal(call, verdict)
        try:
            return await self._relay(call)
        except Failed as failed:
            return refusal(call, failed.verdict)
        finally:
            self._in_flight.leave(principal)

    async def subscribe(self, caller: Caller, uri: object, notify: Notify) -> Callable[[], None]:
        """Have updates of a resource told, until the function that this gives is called."""
        return await self._subscriptions.add(caller, uri, notify)

    def tell_of_new_roots(self, caller: Caller) -> None:
        for server in self._router.servers_of(caller):
            server.tell_of_new_roots(caller)

    async def _relay(self, call: Call) -> Object:
        target = await self._router.resolve(call)
        if verdict := _judge(call, target):
            return refusal(call, verdict)
        try:
            result = await target.server.calls.send(call, target.params, target.item)
        except UpstreamError as error:
            return refusal(call, failure(target.server, error))
        except RpcError as error:
            return answer_to_error(call, target, error)
        if target.uri_label and result["resultType"] == "complete":
            result = uris.with_public_uris(target.uri_label, call.method, result)
        return result


def _judge(call: Call, target: Target) -> Verdict:
    if call.method != "tools/call" or target.item is None:
        return None
    try:
        for guard in ON_CALL:
            if verdict := guard(call, target.item):
                return verdict
    except RpcError:
        raise
    except Exception:
        log.exception("A guard crashed.")
        return Deny(Reason.GUARD_FAILED, "The gateway could not check this call. Tell the user.")
    return None

"""Taking an admitted call to its server, and filtering what comes back."""

from tidegate.core.verdict import Stopped, warning
from tidegate.identity.assertions import META_KEY, Assertions
from tidegate.identity.directory import Directory
from tidegate.outbound.filters import Message, Outbound
from tidegate.outbound.taint import Exposer
from tidegate.pipeline import refusals
from tidegate.pipeline.errors import answer_to_error
from tidegate.pipeline.flights import Flight
from tidegate.pipeline.router import Target
from tidegate.pipeline.snapshot import Snapshot
from tidegate.pipeline.subscriptions import Subscriptions
from tidegate.upstream.errors import UpstreamError
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import RpcError

SUBSCRIBE = "resources/subscribe"

_RESULT = Outbound.RESULT


class Courier:
    def __init__(
        self,
        assertions: Assertions,
        directory: Directory,
        subscriptions: Subscriptions,
        exposer: Exposer,
    ) -> None:
        self._assertions = assertions
        self._directory = directory
        self._subscriptions = subscriptions
        self._exposer = exposer

    async def send(self, snapshot: Snapshot, flight: Flight, target: Target) -> Object:
        call, server, (params, item) = flight.call, target.server, target.as_its_server_knows_it()
        if server.config.wants_identity:
            who = self._directory.with_groups(call.caller.principal)
            assertion = self._assertions.of(who, snapshot.config.issuer, server.name)
            params = params | {"_meta": params.get("_meta", {}) | {META_KEY: assertion}}
        exposure = call.exposure = call.exposure or target.exposure()
        own = server.of(call.caller)
        try:
            if call.method == SUBSCRIBE:
                flight.unsubscribe = await self._subscriptions.add(call, target)
                call.exposure = None  # It has given no text.
                return {"resultType": "complete"}
            await self._exposer.taint_by(call, has_run=False)  # Progress comes before the result.
            if flight.turn:
                flight.turn.is_over.set()
            result = await own.calls.send(call, params, item)
        except UpstreamError as error:
            await own.output.flush(call.caller.principal)
            if error.quotes_server:  # `failure` filters it too, but stores nothing.
                await own.output.filtered(Outbound.ERROR, str(error), exposure)
            raise Stopped(refusals.failure(server, call.caller, error)) from None
        except RpcError as error:
            await own.output.flush(call.caller.principal)
            message = await own.output.filtered(Outbound.ERROR, error.body, exposure)
            _note(flight, message)
            relayed = RpcError.relayed(message.value)
            is_discreet = not snapshot.access.is_unrestricted(call.caller)
            return answer_to_error(call, target, relayed, is_discreet=is_discreet)
        if own.output.queues:
            await own.output.flush(call.caller.principal)
        if result["resultType"] == "input_required":
            kind, state = Outbound.QUESTION, result.pop("requestState")  # The gateway's own.
        else:
            kind, state = Outbound.ERROR if result.get("isError") else _RESULT, None
        message = await own.output.filtered(kind, result, exposure)
        filtered: Object = message.value
        if message.findings or message.removed:
            _note(flight, message)
            warned = warning(message.findings, message.removed)
            filtered["_meta"] = filtered.get("_meta", {}) | warned
        return filtered if state is None else filtered | {"requestState": state}


def _note(flight: Flight, message: Message) -> None:
    if message.findings:
        flight.notes["findings"] = sorted(message.findings)
    if message.removed:
        flight.notes["removed"] = sorted(message.removed)

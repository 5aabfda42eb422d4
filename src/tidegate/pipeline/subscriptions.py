"""A caller's wish to hear when a resource changes, taken to the server that has it."""

from collections import Counter
from collections.abc import Callable

from tidegate.catalog import uris
from tidegate.core.call import Caller, Notify
from tidegate.core.principal import Principal
from tidegate.pipeline.refusals import failure
from tidegate.pipeline.router import Router
from tidegate.upstream.errors import UpstreamError
from tidegate.wire import jsonrpc
from tidegate.wire.codec import Object
from tidegate.wire.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, RpcError

MAX_FOR_ONE_PRINCIPAL = 10_000
LONGEST_URI = 8_000


class Subscriptions:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._counts: Counter[Principal] = Counter()

    async def add(self, caller: Caller, uri: object, notify: Notify) -> Callable[[], None]:
        if type(uri) is str and len(uri) > LONGEST_URI:
            raise RpcError(INVALID_PARAMS, f"The URI is over {LONGEST_URI:,} characters.")
        target, principal = await self._router.resource(caller, {"uri": uri}), caller.principal
        if self._counts[principal] >= MAX_FOR_ONE_PRINCIPAL:
            problem = f"You have {MAX_FOR_ONE_PRINCIPAL:,} subscriptions. End some first."
            raise RpcError(INTERNAL_ERROR, problem)

        def tell(update: Object) -> None:
            public = update | {"uri": uris.public_uri(target.uri_label, update["uri"])}
            notify(jsonrpc.notification("notifications/resources/updated", public))

        def end() -> None:
            self._release(principal)
            end_at_server()

        self._counts[principal] += 1
        try:
            end_at_server = await target.server.calls.subscribe(caller, target.params["uri"], tell)
        except BaseException as error:
            self._release(principal)
            if isinstance(error, UpstreamError):
                verdict = failure(target.server, error)
                raise RpcError(INTERNAL_ERROR, verdict.advice, verdict.meta()) from None
            raise
        return end

    def _release(self, principal: Principal) -> None:
        self._counts[principal] -= 1
        if not self._counts[principal]:
            del self._counts[principal]

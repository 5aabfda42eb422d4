"""Fetches pages from the replica that stores them. The replica that the client asked guards and audits the call."""

from collections.abc import Callable
from typing import Any

from tidegate.core.call import Notify, ReadLabels, Subject
from tidegate.core.labels import DataLabel
from tidegate.core.principal import Principal
from tidegate.core.verdict import CallDenied, Deny, Reason
from tidegate.pipeline.output.pages import ResultPage
from tidegate.store.cluster.rpc import ReplicaRpc, ReplicaUnreachable

_TOPIC = "page"


def serve_pages(rpc: ReplicaRpc, find: Callable[[Principal, str], ResultPage | None]) -> None:
    """Answer other replicas' requests for this one's pages."""

    async def handle_request(request: list[Any], notify: Notify) -> list[Any] | None:
        user, client, groups, cursor = request
        if (page := find(Principal(user, client, frozenset(groups)), cursor)) is None:
            return None
        read = page.read_labels
        return [[*page.subject], read and [read.server, read.source, [*read.labels]], page.result]

    rpc.handlers[_TOPIC] = handle_request


async def fetch_page(rpc: ReplicaRpc, replica_id: str, principal: Principal, cursor: str) -> ResultPage | None:
    """Ask another replica for a page. Raises `CallDenied` if that replica cannot be reached."""
    try:
        found = await rpc.request(replica_id, _TOPIC, [principal.user, principal.client, [*principal.groups], cursor])
    except ReplicaUnreachable as error:
        if not error.is_gone:
            advice = "The rest of this result cannot be reached just now. Retry in 1 s."
            raise CallDenied(Deny(Reason.SERVER_UNAVAILABLE, advice, retry_after=1)) from None
        advice = (
            "There is nothing at this cursor: it was not copied exactly, or the gateway's replica "
            "that kept the rest has gone. The call may have run: check before you repeat it."
        )
        raise CallDenied(Deny(Reason.INVALID_ARGUMENTS, advice)) from None
    if found is None:
        return None
    subject, raw_labels, result = found
    read_labels = raw_labels and ReadLabels(raw_labels[0], raw_labels[1], frozenset(map(DataLabel, raw_labels[2])))
    return ResultPage(Subject(*subject), read_labels, result)

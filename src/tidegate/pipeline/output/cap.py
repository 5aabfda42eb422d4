"""The cap on a tool's result, and the gateway's tool that gives the rest."""

import re
import time

from tidegate.catalog.shelf import Item
from tidegate.config.model import Limits, ServerConfig
from tidegate.core.call import Call
from tidegate.core.principal import Principal
from tidegate.pipeline.output import elsewhere, notes
from tidegate.pipeline.output.cutting import Place, bytes_in, size_of, take, text_in
from tidegate.pipeline.output.notes import Cut, Rest
from tidegate.pipeline.output.pages import KEPT_SECONDS, Kept, Page, Pages
from tidegate.pipeline.output.structure import size_as_text, structure_size
from tidegate.store.shared.peers import Peers
from tidegate.wire.codec import Object, encode
from tidegate.wire.content import is_media, is_only_structured

READ_MORE: Object = {
    "name": notes.READ_MORE_NAME,
    "title": "Read more of a result",
    "description": "Gives the next part of a tool's result that was truncated.",
    "inputSchema": {
        "type": "object",
        "properties": {"cursor": {"type": "string", "description": "From the truncated result."}},
        "required": ["cursor"],
    },
    "annotations": {"readOnlyHint": True, "idempotentHint": True, "openWorldHint": False},
}
NO_SUCH_PAGE = (
    "There is nothing at this cursor: it was not copied exactly, or the rest has expired. That is "
    f"kept for {KEPT_SECONDS // 60} minutes at most, and not across a restart. What you have of "
    "the result is incomplete. Its call has run: repeat it only if that is harmless."
)

_ROOM_FOR_THE_NOTE = 450
_CURSOR = re.compile(r"([0-9a-f]{1,64})-([0-9]{1,9})-([0-9]{1,12})")


def limit_for(tool: Item, server: ServerConfig, limits: Limits) -> int:
    for name in (tool.name, tool.subject.source) if server.tools else ():
        if name and name in server.tools and (own := server.tools[name].max_output):
            return own
    return server.max_output or limits.max_output


class OutputCap:
    def __init__(self, peers: Peers | None) -> None:
        self.paged_at = 0.0
        """When a cursor was last given out."""
        self._pages = Pages(peers.id if peers else "")
        self._peers = peers
        if peers:
            elsewhere.offer_pages(peers, self._find_here)

    def apply(
        self, call: Call, limit: int, result: Object, schema: Object | None, page_size: int
    ) -> Object:
        """Cap the text and the structured content, each on its own. Media do not count.

        Structured content is never shortened. Over the limit it is left out, unless `schema`
        requires it. `result` may have been capped before, as in a batch.
        """
        if len(encode(result)) <= limit:
            return result
        is_text_over = size_of(result["content"]) > limit
        is_required = schema is not None and not result.get("isError")
        leaves_structure = not is_required and structure_size(result) > limit
        # A host would write a lone structure out as text, past the cap. A note takes that place.
        is_lone_and_long = is_only_structured(result) and size_as_text(result) > limit
        pages_structure = leaves_structure or is_lone_and_long
        if not (is_text_over or pages_structure):
            return result
        blocks, cut, after = notes.split(result)
        if pages_structure and not cut.structure:
            as_json = [{"type": "text", "text": encode(result["structuredContent"]).decode()}]
            cut = cut._replace(structure=self._keep(call, as_json, 0, page_size, None))
        if is_text_over or size_of(blocks) > _room(limit):
            blocks, cut = self._first_page(call, blocks, cut, _room(limit), page_size)
        if leaves_structure:
            result = {key: value for key, value in result.items() if key != "structuredContent"}
        return notes.noted(result, blocks, cut, after)

    def _first_page(
        self, call: Call, blocks: list[Object], cut: Cut, room: int, page_size: int
    ) -> tuple[list[Object], Cut]:
        """All media are on it. Those from further on go before a cut text, which the note ends."""
        page, end = take(blocks, Place(), room, at_least_one=False)
        if end is None:
            return page, cut
        later = blocks[end.block :]
        if moved := [block for block in later if is_media(block)]:
            at = len(page) - bool(end.character)
            page[at:at] = moved
            places = [at for at, block in enumerate(blocks) if is_media(block)]
            cut = cut._replace(media_at=cut.media_at or places)
        texts = [block for block in later if not is_media(block)]
        return page, cut._replace(text=self._keep(call, texts, end.character, page_size, cut.text))

    def _keep(
        self, call: Call, blocks: list[Object], skipped: int, page_size: int, then: Rest | None
    ) -> Rest:
        """`skipped` characters of the first block have been given already."""
        assert call.subject
        who, size = call.caller.principal, bytes_in(blocks)
        given = len((text_in(blocks[0]) or "")[:skipped].encode(errors="surrogatepass"))
        left = size - given + (then.size if then else 0)
        memory = size + 200 * len(blocks)
        kept = Kept(who, call.subject, blocks, memory, page_size, call.exposure, {}, then)
        return self._rest(self._pages.keep(kept), kept, Place(0, skipped), left)

    def _rest(self, key: str, kept: Kept, start: Place, left: int) -> Rest:
        self.paged_at, kept.starts[start] = time.monotonic(), left
        return Rest(f"{key}-{start.block}-{start.character}", left, bool(start.character))

    async def find(self, call: Call) -> Page | None:
        """The page that a call of `READ_MORE` asks for."""
        arguments = call.params.get("arguments")
        cursor = arguments.get("cursor") if type(arguments) is dict else None
        if type(cursor) is not str or not _CURSOR.fullmatch(cursor := cursor.strip()):
            return None
        if self._peers and (home := self._peers.other_named_in(cursor)):
            return await elsewhere.fetch_page(self._peers, home, call.caller.principal, cursor)
        return self._find_here(call.caller.principal, cursor)

    def _find_here(self, principal: Principal, cursor: str) -> Page | None:
        found = _CURSOR.fullmatch(cursor)
        if not found or not (kept := self._pages.find(principal, found[1])):
            return None
        start = Place(int(found[2]), int(found[3]))
        if start not in kept.starts:  # A miscopied cursor would skip or repeat text unnoticed.
            return None
        blocks, end = take(kept.blocks, start, _room(kept.page_size), at_least_one=True)
        left = kept.starts[start] - bytes_in(blocks)
        rest = kept.then if end is None else self._rest(found[1], kept, end, left)
        result = notes.noted({"resultType": "complete"}, blocks, Cut(rest), [])
        return Page(kept.subject, kept.exposure, result)


def _room(limit: int) -> int:
    return max(limit - _ROOM_FOR_THE_NOTE, limit // 2)

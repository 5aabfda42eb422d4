"""The conversation that a host names in a request's `_meta`."""

from msgspec import Struct, field

from tidegate.core.wire.codec import Object
from tidegate.core.wire.jsonrpc import INVALID_PARAMS, RpcError
from tidegate.core.wire.revisions import GATEWAY_META

CONVERSATION_KEY = GATEWAY_META + "conversation"
MAX_ID_LENGTH = 256
MAX_TYPED_TEXTS, MAX_TYPED_LENGTH = 1_000, 100_000
"""The limits on one request's `typed`. The length is that of all its texts together."""


class Conversation(Struct):
    """What one request says of its conversation. The request's later rounds, and the calls of its batch, share it."""

    id: str
    typed: tuple[str, ...] = ()
    """Texts that the host's user typed."""
    is_own_chat: bool = False
    """Whether it is `tidegate chat` in the gateway's own process, which no text reaches but by its own requests."""
    joined: dict[str, "Conversation"] = field(default_factory=dict)
    """The other conversations that have looked at this request's task. They read whatever it brings."""

    def to_json(self) -> Object:
        return {"id": self.id, "typed": list(self.typed)} if self.typed else {"id": self.id}


def parse_conversation(value: object) -> Conversation:
    """Read the value of `CONVERSATION_KEY`. Raises `RpcError`, whose message repeats nothing of the value."""
    if type(value) is not dict or value.keys() - {"id", "typed"}:
        raise _invalid("must be an object with an `id`, and at most `typed` beside it")
    name, typed = value.get("id"), value.get("typed")
    if not is_conversation_id(name):
        raise _invalid(f"needs an `id`: a string of 1 to {MAX_ID_LENGTH} printable characters")
    if typed is None:
        typed = []
    if type(typed) is not list or any(type(text) is not str for text in typed):
        raise _invalid("needs a list of strings as `typed`")
    if len(typed) > MAX_TYPED_TEXTS or sum(map(len, typed)) > MAX_TYPED_LENGTH:
        raise _invalid(f"may have {MAX_TYPED_TEXTS:,} texts in `typed`, of {MAX_TYPED_LENGTH:,} characters in all")
    return Conversation(value["id"], tuple(typed))


def is_conversation_id(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_ID_LENGTH and name.isprintable()


def _invalid(problem: str) -> RpcError:
    return RpcError(INVALID_PARAMS, f'The request was not made: _meta["{CONVERSATION_KEY}"] {problem}.')

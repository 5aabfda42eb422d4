"""`guard.notify`: the chats, phones and mailboxes that are told of held calls."""

import re
from dataclasses import dataclass, field

from tidegate.config.access import PRINCIPAL_TAGS
from tidegate.config.document import Node
from tidegate.config.schema import SCALAR, either
from tidegate.config.section import Key, Keys
from tidegate.config.values import value_type
from tidegate.config.variables import SECRET_NAME, Variables
from tidegate.core.net.apprise_client import service_name


@dataclass(frozen=True)
class NotifyTarget:
    """One item of `guard.notify`."""

    url: str = field(repr=False)
    secrets: frozenset[str] = field(repr=False)
    """The URL, and the secrets that placeholders put into it."""
    name: str
    """How a log or a report refers to it, without its URL."""
    callers: frozenset[str]
    """The principal tags of those whose held calls it is told of."""


_KEYS = Keys(
    {
        "url": Key(SCALAR, "An Apprise URL.", required=True),
        "for": Key(PRINCIPAL_TAGS, "Whose held calls it is told of. If absent, everybody's."),
    }
)


@value_type(either(SCALAR, _KEYS.schema()))
def notify_target(node: Node, variables: Variables) -> NotifyTarget:
    node.require_extra("notify", "apprise")
    callers, url_node = frozenset({"*"}), node
    if node.kind == "mapping":
        callers, url_node = _KEYS.read_strictly(node, variables).get("for", callers), node.section("url")
        if url_node.kind == "null":
            raise node.error("an item of `notify` has no `url`", "Add it")
        if node.find("for") and not (node.get("for") and callers):
            raise node.error("this `for` names nobody", "Name a user, a group or a client, or remove it")
    own = variables.public  # A copy, which records only this URL's placeholders.
    url = own.text(url_node).strip()
    if re.search(r"[,\s]\w+://", url):
        raise url_node.error("an item of `notify` has more than one URL", "Give each an item of its own")
    if (service := service_name(url)) is None:
        remedy = "Write one URL, like slack://TOKEN_A/TOKEN_B/TOKEN_C or ntfys://HOST/TOPIC, as Apprise's manual shows"
        raise url_node.error("Apprise does not understand this URL in `notify`", remedy)
    secrets = {url, *(value for value, name in own.looked_up.items() if value and SECRET_NAME.search(name))}
    return NotifyTarget(url, frozenset(secrets), f"{service} (line {url_node.line} of the config)", callers)

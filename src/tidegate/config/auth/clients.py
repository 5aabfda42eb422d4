"""`auth.clients`: the OAuth clients that are registered in the config, and patterns for the others that are allowed."""

import re
from typing import Self

from tidegate.config.auth.credentials import note_if_guessable, pem
from tidegate.config.document import Node
from tidegate.config.schema import SCALAR, either, one_or_more
from tidegate.config.section import Section, setting
from tidegate.config.values import TRIMMED_TEXT, nonempty_text, set_of, split_url, tuple_of, value_type
from tidegate.config.variables import Variables
from tidegate.core import redirects

# A `*` may only stand alone or end a path. Anywhere else it would let another host match.
_CLIENT_PATTERN = re.compile(r"\*|[^*\s]+|[^*\s]+://[^*/\s]+/[^*\s]*\*")


class OAuthClientConfig(Section):
    """An OAuth client that is registered in the config. Its `name` defaults to its id."""

    id: str = setting(nonempty_text, "The client's id.", required=True)
    name: str = setting(nonempty_text, "The name that people are shown.")
    redirect_uris: tuple[str, ...] = setting(tuple_of(TRIMMED_TEXT), "Where it may receive a code.", default=())
    secret: str | None = setting(nonempty_text, "The secret by which it proves itself.", default=None, secret=True)
    public_key: str | None = setting(pem, "The key by which it proves itself: a PEM file, or its text.", default=None)
    user: str | None = setting(nonempty_text, "Whom it acts as.", default=None)
    """Applies to the client credentials grant."""
    groups: frozenset[str] = setting(set_of(TRIMMED_TEXT), "That user's groups.", default=frozenset())

    @classmethod
    def from_node(cls, node: Node, variables: Variables) -> Self:
        fields = cls.KEYS.read_strictly(node, variables)
        client = cls(**{"name": fields["id"]} | fields)
        for uri in client.redirect_uris:
            if problem := redirects.redirect_uri_error(uri):
                raise node.section("redirect_uris").error(f"a redirect URI {problem}", "Correct it")
        if client.user and not (client.secret or client.public_key):
            cause = f"anyone could act as the `user` of client `{client.id}`"
            raise node.error(cause, "Give it a `secret` or a `public_key`")
        if client.groups and not client.user:
            raise node.section("groups").error("`groups` has no effect without `user`", "Add one")
        if client.secret:
            note_if_guessable(node.section("secret"), client.secret, f"the secret of client `{client.id}`", variables)
        return client


@value_type(one_or_more(either(SCALAR, OAuthClientConfig.KEYS.schema())))
def client_list(section: Node, variables: Variables) -> tuple[dict[str, OAuthClientConfig], tuple[str, ...]]:
    """The registered clients by id, and the patterns that allow others."""
    registered: dict[str, OAuthClientConfig] = {}
    allowed = []
    for entry in [] if section.kind == "null" else section.one_or_more():
        if entry.kind != "mapping":
            allowed.append(_read_client_pattern(entry, variables))
            continue
        client = OAuthClientConfig.from_node(entry, variables)
        if registered.setdefault(client.id, client) is not client:
            raise entry.error(f"duplicate client `{client.id}`", "Remove one of the two")
    return registered, tuple(allowed)


def _read_client_pattern(entry: Node, variables: Variables) -> str:
    text = variables.text(entry).strip()
    if not _CLIENT_PATTERN.fullmatch(text):
        cause = "an item of `clients` has a space, or a `*` that does not end a path"
        raise entry.error(cause, 'Write a client id, a redirect URI, one like https://app.example.com/*, or "*"')
    if text.startswith(("http://", "https://")):
        split_url(entry, text)
    return text

"""`auth.clients`: the OAuth clients that are known beforehand, and which others may come."""

import re

from tidegate.config.addresses import split_url
from tidegate.config.auth import values
from tidegate.config.auth.model import OAuthClientConfig
from tidegate.config.document import Node
from tidegate.config.variables import Variables
from tidegate.core import redirects

KEYS = ("id", "name", "redirect_uris", "secret", "public_key", "user", "groups")
# A `*` anywhere else would let another host match.
_CLIENT_PATTERN = re.compile(r"\*|[^*\s]+|[^*\s]+://[^*/\s]+/[^*\s]*\*")


def read_clients(
    section: Node, variables: Variables, notes: list[str]
) -> tuple[dict[str, OAuthClientConfig], tuple[str, ...]]:
    known: dict[str, OAuthClientConfig] = {}
    allowed = []
    for entry in [] if section.kind == "null" else section.one_or_more():
        if entry.kind != "mapping":
            allowed.append(_read_client_pattern(entry, variables))
            continue
        client = _read_client(entry, variables)
        if known.setdefault(client.id, client) is not client:
            raise entry.error(f"duplicate client `{client.id}`", "Remove one of the two")
        if client.secret:
            what = f"the secret of client `{client.id}`"
            values.note_if_guessable(entry.section("secret"), client.secret, what, notes)
    return known, tuple(allowed)


def _read_client_pattern(entry: Node, variables: Variables) -> str:
    text = variables.text(entry).strip()
    if not _CLIENT_PATTERN.fullmatch(text):
        raise entry.error(
            "an item of `clients` has a space, or a `*` that does not end a path",
            'Write a client id, a redirect URI, one like https://app.example.com/*, or "*"',
        )
    if text.startswith(("http://", "https://")):
        split_url(entry, text)
    return text


def _read_client(entry: Node, variables: Variables) -> OAuthClientConfig:
    entry.allow_only(KEYS)
    client_id = values.required(entry, "id", variables)
    client = OAuthClientConfig(
        client_id,
        values.optional(entry, "name", variables) or client_id,
        tuple(values.texts(entry, "redirect_uris", variables)),
        values.optional(entry, "secret", variables),
        values.pem(entry, "public_key", variables),
        values.optional(entry, "user", variables),
        frozenset(values.texts(entry, "groups", variables)),
    )
    for uri in client.redirect_uris:
        if problem := redirects.redirect_uri_error(uri):
            raise entry.section("redirect_uris").error(f"a redirect URI {problem}", "Correct it")
    if client.user and not (client.secret or client.public_key):
        raise entry.error(
            f"anyone could act as the `user` of client `{client_id}`", "Give it a `secret` or a `public_key`"
        )
    if client.groups and not client.user:
        raise entry.section("groups").error("`groups` has no effect without `user`", "Add one")
    return client

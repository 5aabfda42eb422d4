"""`auth.keys`"""

from tidegate.config.auth import values
from tidegate.config.document import Node
from tidegate.config.model import KeyConfig
from tidegate.config.variables import Variables

FIELDS = ("key", "user", "groups", "client")


def read_keys(auth: Node, variables: Variables, notes: list[str]) -> tuple[KeyConfig, ...]:
    keys: dict[str, KeyConfig] = {}
    for entry in auth.get_list("keys"):
        key, node = _read_key(entry, variables), entry.section("key")
        if key.key in keys:
            raise node.error(
                f"duplicate key: user `{keys[key.key].user}` already has it", "Give each entry a key of its own"
            )
        keys[key.key] = key
        values.note_if_guessable(node, key.key, f"the key of user `{key.user}`", notes)
    return tuple(keys.values())


def _read_key(entry: Node, variables: Variables) -> KeyConfig:
    # Before any name is shown: in `- SECRET: alice`, the name is the secret.
    if entry.kind != "mapping" or not entry.get(*FIELDS):
        raise entry.error("an item of `keys` has no `key` and `user`", 'Write it like {key: "${CI_KEY}", user: ci}')
    entry.allow_only(FIELDS)
    return KeyConfig(
        values.bearer(entry, "key", variables),
        values.required(entry, "user", variables),
        frozenset(values.texts(entry, "groups", variables)),
        values.optional(entry, "client", variables),
    )

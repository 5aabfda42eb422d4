"""The kinds of value that `auth` has."""

import re
from typing import TYPE_CHECKING

from tidegate.config.addresses import split_url
from tidegate.config.document import Node
from tidegate.config.variables import Variables
from tidegate.core.hosts import is_loopback

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

_RECOMMENDED_SECRET_LENGTH = 16


def required(entry: Node, name: str, variables: Variables) -> str:
    node = entry.get(name)
    value = variables.text(node).strip() if node else ""
    if not value:
        raise (node or entry).error(f"{entry.label} has no `{name}`, or an empty one", "Add it")
    return value


def optional(entry: Node, name: str, variables: Variables) -> str | None:
    return required(entry, name, variables) if entry.get(name) else None


def bearer(entry: Node, name: str, variables: Variables) -> str:
    value = required(entry, name, variables)
    if not re.fullmatch("[!-~]+", value):
        raise entry.section(name).error(
            f"this {name} cannot travel in a Bearer header", "Use visible ASCII, with no spaces"
        )
    return value


def note_if_guessable(node: Node, secret: str, what: str, notes: list[str]) -> None:
    if len(secret) < _RECOMMENDED_SECRET_LENGTH:
        advice = f"Use {_RECOMMENDED_SECRET_LENGTH} or more random characters"
        notes.append(node.note(f"{what} is easy to guess. {advice}"))


def texts(entry: Node, name: str, variables: Variables) -> list[str]:
    node = entry.get(name)
    return [variables.text(item).strip() for item in (node.one_or_more() if node else ())]


def scopes(entry: Node, variables: Variables) -> tuple[str, ...] | None:
    words = " ".join(texts(entry, "scopes", variables.public)).split()
    return tuple(words) if entry.get("scopes") else None


def secure_url(entry: Node, name: str, variables: Variables) -> str:
    url = required(entry, name, variables.public)
    parts = split_url(entry.section(name), url)
    if parts.scheme != "https" and not is_loopback(parts.hostname or ""):
        raise entry.section(name).error(f"`{name}` is not an https URL", "Use https")
    return url


def pem(entry: Node, name: str, variables: Variables) -> str | None:
    """Given as itself, or as the path of its file."""
    text, node = optional(entry, name, variables), entry.section(name)
    if text is not None and "-----BEGIN" not in text:
        if len(text) > 200:
            raise node.error(f"`{name}` is not in PEM form", "Give a PEM file, or its text")
        text = variables.read_file(node, variables.folder / variables.expand_home(text)).strip()
    if text is not None and load_public_key(name, text) is None:
        what = name.replace("_", " ")
        raise node.error(f"`{name}` is no RSA or EC {what} in PEM form", "Give one, with no passphrase")
    return text


def load_public_key(kind: str, text: str) -> "RSAPublicKey | EllipticCurvePublicKey | None":
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    key: object
    try:
        if kind == "private_key":
            key = serialization.load_pem_private_key(text.encode(), None).public_key()
        elif kind == "public_key":
            key = serialization.load_pem_public_key(text.encode())
        else:
            key = x509.load_pem_x509_certificate(text.encode()).public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey) else None

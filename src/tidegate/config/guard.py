"""`guard`"""

import base64
from dataclasses import replace

from tidegate.config.access import read_principal_tags
from tidegate.config.auth import values
from tidegate.config.document import Node
from tidegate.config.labels import read_enum
from tidegate.config.model import SELF, ApprovalAction, GuardConfig, GuardMode, WebhookConfig
from tidegate.config.servers import read_duration
from tidegate.config.variables import Variables
from tidegate.core.destinations import UnclearDestination, normalize_trust_entry
from tidegate.core.text import shorten

KEYS = ("mode", "trusted", "always_tainted", "approvers", "approval_timeout", "webhook")
WEBHOOK_KEYS = ("url", "secret")
_BASE64_SECRET_PREFIX = "whsec_"


def read_guard(section: Node, variables: Variables, notes: list[str]) -> GuardConfig:
    section.allow_only(KEYS)
    mode, trusted, tainted, timeout, webhook = map(
        section.get, ("mode", "trusted", "always_tainted", "approval_timeout", "webhook")
    )
    defaults = GuardConfig()
    return GuardConfig(
        read_enum(mode, GuardMode, variables) if mode else defaults.mode,
        frozenset(_read_trusted(one, variables) for one in (trusted.one_or_more() if trusted else ())),
        read_principal_tags(tainted, variables) if tainted else frozenset(),
        _read_approvers(section.mapping().get("approvers"), variables),
        read_duration(timeout, variables) if timeout else defaults.approval_timeout,
        _read_webhook(webhook, variables, notes) if webhook else None,
    )


def _read_trusted(item: Node, variables: Variables) -> str:
    text = variables.text(item)
    try:
        return normalize_trust_entry(text)
    except UnclearDestination as error:
        raise item.error(
            f"`{shorten(text, 60)}` cannot be trusted: {error}",
            'Write each on its own: "@example.com", a host like docs.example.com, or a whole value',
        ) from None


def _read_approvers(node: Node | None, variables: Variables) -> dict[ApprovalAction, frozenset[str]]:
    if node is None:
        return {}
    if node.kind != "mapping":
        return dict.fromkeys(ApprovalAction, _read_approver_tags(node, variables))
    node.allow_only(list(ApprovalAction))
    return {ApprovalAction(name): _read_approver_tags(people, variables) for name, people in node.mapping().items()}


def _read_approver_tags(node: Node, variables: Variables) -> frozenset[str]:
    # A list whose items are all commented out names nobody.
    items = [] if node.kind == "null" else node.one_or_more()
    others = [item for item in items if item.raw_text.strip() != SELF]
    named = read_principal_tags(replace(node, kind="list", children=others.copy), variables)
    return named | {SELF} if len(others) < len(items) else named


def _read_webhook(node: Node, variables: Variables, notes: list[str]) -> WebhookConfig:
    node.allow_only(WEBHOOK_KEYS)
    url, secret = (values.secure_url(node, "url", variables), values.required(node, "secret", variables))
    values.note_if_guessable(node.section("secret"), secret, "the webhook's secret", notes)
    if not secret.startswith(_BASE64_SECRET_PREFIX):
        return WebhookConfig(url, secret, secret.encode())
    try:
        return WebhookConfig(url, secret, base64.b64decode(secret.removeprefix(_BASE64_SECRET_PREFIX), validate=True))
    except ValueError:
        raise node.section("secret").error(
            f"what follows `{_BASE64_SECRET_PREFIX}` in `secret` is not base64", "Copy it again"
        ) from None

"""The `guard` section: which calls pass once something untrusted was read, and who decides on held ones."""

import base64
from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum
from typing import Self

from tidegate.config import units
from tidegate.config.access import PRINCIPAL_TAGS, principal_tag
from tidegate.config.auth.credentials import note_if_guessable
from tidegate.config.document import Node
from tidegate.config.notify import NotifyTarget, notify_target
from tidegate.config.schema import SCALAR, either, one_or_more
from tidegate.config.section import Key, Keys, Section, setting
from tidegate.config.values import member_of, nonempty_text, secure_url, set_of, tuple_of, value_type
from tidegate.config.variables import Variables
from tidegate.core.destinations import UnclearDestination, normalize_trust_entry
from tidegate.core.text import shorten

SELF = "self"
"""In a list of approvers, the user who made the call."""

_BASE64_SECRET_PREFIX = "whsec_"


class GuardMode(StrEnum):
    OBSERVE = "observe"
    BALANCED = "balanced"
    STRICT = "strict"


class ApprovalAction(StrEnum):
    """What a person can do about a held call."""

    APPROVE = "approve"
    TRUST = "trust"
    ALLOW = "allow"
    CLEAR = "clear"


@value_type(SCALAR)
def _trusted_destination(node: Node, variables: Variables) -> str:
    text = variables.text(node)
    try:
        return normalize_trust_entry(text)
    except UnclearDestination as error:
        remedy = 'Write each on its own: "@example.com", a host like docs.example.com, or a whole value'
        raise node.error(f"`{shorten(text, 60)}` cannot be trusted: {error}", remedy) from None


@value_type(one_or_more(either({"enum": [SELF]}, principal_tag.schema)))
def _approver_tags(node: Node, variables: Variables) -> frozenset[str]:
    # A list whose items are all commented out names nobody.
    items = [] if node.kind == "null" else node.one_or_more()
    return frozenset(SELF if item.raw_text.strip() == SELF else principal_tag.read(item, variables) for item in items)


_ACTION_KEYS = Keys(
    approve=Key(_approver_tags, "Who may let a held call pass.", reads_null=True),
    trust=Key(_approver_tags, "Who may trust a held call's destinations.", reads_null=True),
    allow=Key(_approver_tags, "Who may grant an allowance for its tool.", reads_null=True),
    clear=Key(_approver_tags, "Who may clear taint.", reads_null=True),
)


@value_type(either(_approver_tags.schema, _ACTION_KEYS.schema()))
def _approvers(node: Node, variables: Variables) -> dict[ApprovalAction, frozenset[str]]:
    if node.kind != "mapping":
        return dict.fromkeys(ApprovalAction, _approver_tags.read(node, variables))
    return {ApprovalAction(name): tags for name, tags in _ACTION_KEYS.read_strictly(node, variables).items()}


class WebhookConfig(Section):
    """Where held calls are announced. The URL is treated as a secret too."""

    url: str = setting(secure_url, "The URL that gets a POST for each held call.", required=True, secret=True)
    secret: str = setting(nonempty_text, "What each post is signed with.", required=True, secret=True)
    key: bytes = field(repr=False)
    """The signing key: the secret's bytes, or what follows its `whsec_`, decoded from base64."""

    @classmethod
    def from_node(cls, node: Node, variables: Variables) -> Self:
        fields = cls.KEYS.read_strictly(node, variables)
        secret, secret_node = fields["secret"], node.section("secret")
        note_if_guessable(secret_node, secret, "the webhook's secret", variables)
        if not secret.startswith(_BASE64_SECRET_PREFIX):
            return cls(**fields, key=secret.encode())
        try:
            return cls(**fields, key=base64.b64decode(secret.removeprefix(_BASE64_SECRET_PREFIX), validate=True))
        except ValueError:
            cause = f"what follows `{_BASE64_SECRET_PREFIX}` in `secret` is not base64"
            raise secret_node.error(cause, "Copy it again") from None


class GuardConfig(Section):
    """The settings of the flow guard and of approvals."""

    mode: GuardMode = setting(
        member_of(GuardMode),
        "observe only records. strict also holds additions, and tools with inferred labels.",
        default=GuardMode.BALANCED,
    )
    trusted: frozenset[str] = setting(
        set_of(_trusted_destination), 'Destinations that pass: "@example.com", a host, or a value.', default=frozenset()
    )
    always_tainted: frozenset[str] = setting(
        PRINCIPAL_TAGS, "Who reads things that the gateway does not see.", default=frozenset()
    )
    hosts: frozenset[str] = setting(
        PRINCIPAL_TAGS, "Programs that may name conversations, and vouch for what was typed.", default=frozenset()
    )
    approvers: Mapping[ApprovalAction, frozenset[str]] = setting(
        _approvers,
        "Who decides on held calls. If absent, the user and the administrators.",
        default_factory=dict,
        reads_null=True,
    )
    """An action that is left out is open to the user and the administrators."""
    approval_timeout: float = setting(
        units.duration, "The time to decide, and then to use an approval.", default=3600.0
    )
    notify: tuple[NotifyTarget, ...] = setting(
        tuple_of(notify_target), "Apprise URLs, told of each held call.", default=(), secret=True
    )
    webhook: WebhookConfig | None = setting(WebhookConfig.value_type(), "Announces each held call.", default=None)

"""The top of the file, and the gateway's own settings."""

from tidegate.config import access, guard, settings
from tidegate.config.model import SELF, ApprovalAction, GuardConfig, GuardMode, Limits
from tidegate.config.schema.auth import AUTH
from tidegate.config.schema.servers import SERVER
from tidegate.config.schema.shapes import (
    COUNT,
    DURATION,
    PEOPLE,
    PERSON,
    RATE,
    SIZE,
    TEXT,
    TEXTS,
    URL,
    by_name,
    choice,
    described,
    either,
    listing,
    matching,
    one_of_keys,
    one_or_more,
    section,
)

_NAMES = one_or_more(matching(r"\*|.+__.+", "SERVER__TOOL", "SERVER__*", "SERVER__resource:URI"))
_APPROVERS = one_or_more(either({"enum": [SELF]}, PERSON))

_OF_RULES = {
    "allow": described(_NAMES, "What the rule allows."),
    "deny": described(_NAMES, "What the rule denies, whatever other rules allow."),
    "to": described(PEOPLE, "Whom the rule is for."),
    "when": described(TEXT, "A CEL condition over args, user, client and tool."),
}
_OF_ACTS = {
    ApprovalAction.APPROVE.value: described(_APPROVERS, "Who may let a held call pass."),
    ApprovalAction.TRUST.value: described(_APPROVERS, "Who may trust a held call's destinations."),
    ApprovalAction.ALLOW.value: described(_APPROVERS, "Who may grant an allowance for its tool."),
    ApprovalAction.CLEAR.value: described(_APPROVERS, "Who may clear taint."),
}
_OF_WEBHOOKS = {
    "url": described(URL, "Where the news is posted."),
    "secret": described(TEXT, "What each post is signed with."),
}
_OF_THE_GUARD = {
    "mode": described(
        choice(GuardMode, in_any_case=True),
        "observe only records. strict also holds additions, and tools with inferred labels.",
        GuardConfig.mode.value,
    ),
    "trusted": described(TEXTS, 'Destinations that pass: "@example.com", a host, or a value.'),
    "always_tainted": described(PEOPLE, "Who reads things that the gateway does not see."),
    "approvers": described(
        either(_APPROVERS, section([act.value for act in ApprovalAction], _OF_ACTS)),
        "Who decides on held calls. If absent, the user and the administrators.",
    ),
    "approval_timeout": described(
        DURATION, "The time to decide, and then to use an approval.", GuardConfig.approval_timeout
    ),
    "webhook": described(section(guard.WEBHOOK_KEYS, _OF_WEBHOOKS, guard.WEBHOOK_KEYS), "Is told of each held call."),
}
_OF_LIMITS = {
    "max_message": described(SIZE, "The largest message.", Limits.max_message),
    "max_output": described(SIZE, "Where a result is cut into pages.", Limits.max_output),
    "rate": described(RATE, "How often each user may call, on all servers together."),
    "max_in_flight": described(COUNT, "Each user's calls at once.", Limits.max_in_flight),
    "max_name": described(COUNT, "The longest name at /mcp, from 16 to 128.", Limits.max_name),
    "input_timeout": described(DURATION, "How long a client has to answer a server's question.", Limits.input_timeout),
}
_OF_THE_AUDIT = {
    "arguments": described(choice(settings.ARGUMENT_MODES), "How a call's arguments are kept."),
    "keep": described(
        DURATION | {"type": ["string"], "examples": ["90d"]}, "How long records are kept. If absent, for ever."
    ),
    "checkpoints": described(TEXT, "A file to which signed checkpoints are added."),
}
_OF_THE_SEARCH = {"embeddings": described(TEXT, "A hub model or a folder, by which to rank by meaning too.")}
_OF_THE_ROOT = {
    "servers": described(by_name(SERVER), "The servers, each with a `command` or a `url`."),
    "mcpServers": described(by_name({"type": ["object"]}), "In place of `servers`: a client's entries, as pasted."),
    "public_url": described(URL, "The address at which clients reach the gateway."),
    "allowed_hosts": described(TEXTS, "Host names accepted beside loopback and `public_url`."),
    "allowed_origins": described(TEXTS, "Further browser origins, like https://app.example.com."),
    "database": described(TEXT, "A postgresql:// URL. If absent, SQLite in the data folder."),
    "limits": described(section(settings.LIMITS, _OF_LIMITS), "Sizes, rates and waits."),
    "audit": described(section(settings.AUDIT_KEYS, _OF_THE_AUDIT), "What is recorded, and for how long."),
    "cache": described(TEXT, "What replicas share rates through, like valkey://cache:6379."),
    "auth": described(AUTH, "Who may come in."),
    "access": described(
        listing(section(access.RULE_KEYS, _OF_RULES, ["to"]) | one_of_keys("allow", "deny")),
        "Who may use what. If absent, every caller may use everything.",
    ),
    "profiles": described(by_name(_NAMES), "Subsets of the tools, served at /profiles/NAME/mcp."),
    "search": described(section(settings.SEARCH_KEYS, _OF_THE_SEARCH), "How /search/mcp ranks the tools."),
    "guard": described(section(guard.KEYS, _OF_THE_GUARD), "What passes once something untrusted was read."),
}

ROOT = described(
    section(("servers", "mcpServers", *settings.SETTINGS), _OF_THE_ROOT),
    "The config of Tidegate, an MCP gateway. Any value may hold ${NAME} or ${file:PATH}.",
) | {"if": {"required": ["mcpServers"]}, "else": {"required": ["servers"]}}

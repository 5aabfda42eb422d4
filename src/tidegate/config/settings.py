"""The gateway's own settings: everything at the top of a config but its servers."""

import re
from dataclasses import replace

from tidegate.config import access, units
from tidegate.config.addresses import split_url
from tidegate.config.auth.section import with_auth
from tidegate.config.cache import read_cache
from tidegate.config.database import read_database
from tidegate.config.document import Node, by_name
from tidegate.config.guard import read_guard
from tidegate.config.model import AuditConfig, Config, Limits
from tidegate.config.servers import read_duration, read_options, read_rate, read_size
from tidegate.config.variables import Variables
from tidegate.core.hosts import DEFAULT_PORTS

AUDIT_KEYS = ("arguments", "keep", "checkpoints")
SEARCH_KEYS = ("embeddings",)
ARGUMENT_MODES = ("redacted", "none")


def _read_public_url(node: Node, variables: Variables) -> str:
    url = variables.text(node).strip()
    parts = split_url(node, url)
    if "@" in parts.netloc or re.search(r'[?#"\\]', url) or not url.isascii():
        raise node.error("`public_url` has a user, a query, a fragment or an odd character", "Remove it")
    # People give the URL that they would paste into a client.
    return url.rstrip("/").removesuffix("/mcp") if parts.path.strip("/") else url.rstrip("/")


def _parse_host(node: Node, text: str) -> str:
    if re.search("[/*@?#]", text):
        raise node.error(
            "an item of `allowed_hosts` is not a host name",
            "Write each host in full, like mcp.example.com, with no scheme, path or wildcard",
        )
    is_bare_ipv6 = text.count(":") > 1 and not text.startswith("[")
    return split_url(node, f"http://[{text}]" if is_bare_ipv6 else f"http://{text}").hostname or ""


def _parse_origin(node: Node, text: str) -> str:
    # Not only http: editors and browser extensions have origins too.
    origin = re.fullmatch(r"([a-z][a-z0-9+.-]*)://([\w.:\[\]-]+)/?", text.lower(), re.ASCII)
    if not origin:
        raise node.error(
            "an item of `allowed_origins` is not an origin",
            "Write each in full, like https://app.example.com, with no path or wildcard",
        )
    scheme, host = origin.groups()
    split_url(node, f"http://{host}")
    # A browser leaves the default port out.
    return f"{scheme}://{host}".removesuffix(f":{DEFAULT_PORTS.get(scheme)}")


def _read_hosts(node: Node, variables: Variables) -> tuple[str, ...]:
    return tuple(_parse_host(item, variables.text(item).strip()) for item in node.one_or_more())


def _read_origins(node: Node, variables: Variables) -> tuple[str, ...]:
    return tuple(_parse_origin(item, variables.text(item).strip()) for item in node.one_or_more())


def _read_limits(node: Node, variables: Variables) -> Limits:
    node.allow_only(LIMITS)
    return Limits(**read_options(node, LIMITS, variables))


def _read_audit(node: Node, variables: Variables) -> AuditConfig:
    node.allow_only(AUDIT_KEYS)
    arguments, keep, checkpoints = map(node.get, AUDIT_KEYS)
    mode = variables.text(arguments) if arguments else "redacted"
    if arguments and mode not in ARGUMENT_MODES:
        raise arguments.error("`arguments` is not a known mode", "Use redacted or none")
    if keep and variables.text(keep).strip().isdigit():
        raise keep.error("`keep` has no unit", "Write it like 90d")
    if checkpoints and not variables.path(checkpoints).parent.is_dir():
        raise checkpoints.error("the folder of `checkpoints` does not exist", "Create it")
    return AuditConfig(
        mode == "redacted",
        read_duration(keep, variables) if keep else None,
        variables.path(checkpoints) if checkpoints else None,
    )


def _read_embeddings(section: Node, variables: Variables) -> str | None:
    section.allow_only(SEARCH_KEYS)
    if (node := section.get("embeddings")) is None:
        return None
    node.require_extra("embeddings", "onnxruntime")
    if (folder := variables.path(node)).is_dir():
        return str(folder)
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name := variables.text(node).strip()):
        raise node.error(
            "`embeddings` is neither a folder nor a model's name",
            "Write it like Xenova/all-MiniLM-L6-v2 or ./models/small",
        )
    return name


# Each key is the field of that name in the model.
LIMITS = {
    "max_message": read_size,
    "max_output": read_size,
    "rate": read_rate,
    "max_in_flight": lambda node, variables: units.count(node, variables.text(node), 1, 100_000),
    "max_name": lambda node, variables: units.count(node, variables.text(node), 16, 128),
    "input_timeout": read_duration,
}
_OPTIONS = {
    "public_url": _read_public_url,
    "allowed_hosts": _read_hosts,
    "allowed_origins": _read_origins,
    "limits": _read_limits,
    "audit": _read_audit,
    "database": read_database,
    "cache": read_cache,
}
SETTINGS = (*_OPTIONS, "auth", "access", "profiles", "guard", "search")


def with_settings(config: Config, root: Node, variables: Variables) -> Config:
    options, notes = read_options(root, _OPTIONS, variables), list(config.notes)
    options["guard"] = read_guard(root.section("guard"), variables.public, notes)
    options["embeddings"] = _read_embeddings(root.section("search"), variables.public)
    servers = access.aliases_by_server(config)
    options["profiles"] = access.read_profiles(root.section("profiles"), servers, variables)
    # An `access` whose rules are all commented out must not open everything.
    if rules := by_name(one for one in root.members() if one.name == "access").get("access"):
        options["access"] = access.read_rules(rules, servers, variables)
        if not any(rule.allows for rule in options["access"]):
            notes.append(rules.note("`access` has no `allow` rule, so nobody may use anything"))
        options["servers"] = access.with_denied_names(config.servers, options["access"])
    own = (variables.environ.get(name, "") for name in ("TIDEGATE_SECRET", "TIDEGATE_OLD_SECRET"))
    options["own_secrets"] = frozenset(filter(None, map(str.strip, own)))
    return with_auth(replace(config, notes=tuple(notes), **options), root, variables)

"""An entry under `servers`."""

from typing import get_args

from tidegate.config import presets, sandbox
from tidegate.config.model import Isolation, ServerConfig
from tidegate.config.schema.auth import ACCOUNT
from tidegate.config.schema.shapes import (
    DURATION,
    FLAG,
    RATE,
    SIZE,
    TEXT,
    TEXTS,
    URL,
    by_name,
    choice,
    described,
    listing,
    matching,
    one_of_keys,
    one_or_more,
    or_empty,
    section,
)
from tidegate.config.servers import SERVER_KEYS, TOOL_KEYS, TOOL_NAME
from tidegate.core.labels import DataLabel, Effect
from tidegate.core.wire.capabilities import ASKABLE

_OF_SERVERS_AND_TOOLS = {
    "reads": described(
        one_or_more(choice(DataLabel, in_any_case=True)),
        "What its results hold. [] is clean. If absent, they are untrusted and private.",
    ),
    "effect": described(
        choice(Effect, in_any_case=True),
        "What a call does, and so whether it is held once something untrusted was read.",
    ),
    "destinations": described(TEXTS, "The arguments that say to whom, like [to, message.cc]."),
    "approve": described(choice(["always"], in_any_case=True), "Holds every call for a person."),
    "rate": described(RATE, "How often each user may call."),
    "total_rate": described(RATE, "How often all users together may call."),
    "max_output": described(SIZE, "Where a result is cut into pages."),
}
_OF_TOOLS = {
    "alias": described(matching(TOOL_NAME.pattern) | TEXT, "Its whole name at /mcp, in place of PREFIX__NAME."),
    "description": described(TEXT, "Replaces the server's description."),
    "hide": described(FLAG, "Neither lists the tool nor lets it be called.", False),
    "from": described(TEXT, "Makes this a narrow tool, which calls that tool of the server."),
    "parameters": described(by_name({"type": ["object"]}), "A narrow tool's parameters, each with its JSON Schema."),
    "required": described(TEXTS, "Which parameters must be given. Else all with no default."),
    "arguments": described({"type": ["object"]}, "What the source tool gets. {$arg: NAME} is a parameter's value."),
}
_OF_SANDBOXES = {
    "read": described(TEXTS, "The files and folders that it may read."),
    "write": described(TEXTS, "The files and folders that it may read and change."),
    "network": described(FLAG, "Gives it all of the host's network.", False),
}
_OF_SERVERS = {
    "command": described({"type": ["string"]}, "The program to start, or with no `args` a whole command line."),
    "args": described(listing(or_empty(TEXT)), "The program's arguments."),
    "env": described(by_name(or_empty(TEXT)), "Variables over a small base environment. null takes one out."),
    "env_file": described(TEXT, "A file of NAME=value lines, over which `env` is laid."),
    "cwd": described(TEXT, "Where the program starts. The default is the config's folder."),
    "url": described(URL, "The address of a remote server."),
    "headers": described(by_name(TEXT), "Sent with each request to `url`."),
    "type": described(
        {"type": ["string"], "examples": ["stdio", "http", "sse"]},
        "Only checked against the address: the gateway finds out the transport.",
    ),
    "tools": described(
        by_name(or_empty(section(TOOL_KEYS, _OF_SERVERS_AND_TOOLS | _OF_TOOLS))),
        "Settings for single tools, by the names that the server gives them.",
    ),
    "owner": described(TEXT, "Who answers for the server, as its results' provenance says."),
    "identity": described(FLAG, "Tells the server who calls, in a signed assertion.", False),
    "auth": described(ACCOUNT, "How the gateway gets a credential for `url`."),
    "sandbox": described(
        FLAG | section(sandbox.KEYS, _OF_SANDBOXES) | {"type": ["object", *FLAG["type"]]},
        "The paths and network that a command is kept to. true gives it neither.",
    ),
    "prefix": described(TEXT, 'Tools are named PREFIX__NAME. "" leaves their names unchanged.'),
    "isolation": described(
        choice(get_args(Isolation)),
        "Who shares a process or session: each app of each user, each user, or everyone.",
        ServerConfig.isolation,
    ),
    "timeout": described(DURATION, "How long a call may stay silent.", ServerConfig.timeout),
    "max_timeout": described(DURATION, "How long a call may take.", ServerConfig.max_timeout),
    "start_timeout": described(DURATION, "How long the server may take to start.", ServerConfig.start_timeout),
    "idle_timeout": described(DURATION, "How long an unused process or session is kept.", ServerConfig.idle_timeout),
    "may_ask": described(one_or_more(choice(sorted(ASKABLE))), "What it may ask of clients."),
    "only_tools": described(listing(TEXT), "Hides every other tool of the server."),
    "known_as": described(
        choice([*presets.NAMES, "none"], in_any_case=True),
        "Which shipped labels it gets. If absent, its address tells.",
    ),
    "sink": described(FLAG, "The server is itself an outsider, such as a public search."),
    "pin": described(FLAG, "A changed definition waits for a person.", ServerConfig.pin),
}

SERVER = section(SERVER_KEYS, _OF_SERVERS_AND_TOOLS | _OF_SERVERS) | one_of_keys("command", "url")

"""The same calls, made to servers on the real SDKs with and without the gateway."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import peers
from tests.support.gateway import Gateway, command
from tests.support.wire import LEGACY, WireClient, text_of, verdict_of

SERVERS = Path(__file__).with_name("servers")
DOG = {"kind": "dog", "lives": "1"}
VALUES = {
    "count": [
        "5",
        " 5 ",
        "+5",
        "05",
        "5.0",
        "1_000",
        "1e3",
        5.0,
        True,
        str(2**53 - 1),
        "5.5",
    ],
    "ratio": ["0.1", ".5", "5.", "1e-3", "inf", "0.1000000000000000055511151231257827"],
    "flag": ["true", "False", "yes", "off", "1", 0, 1.0, None],
    "maybe": ["5", "null", None],
    "text": ["5", "true", "null", "[1]"],
    "either": ["5", 5],
    "choice": ["5", "all"],
    "level": ["2", 2.0],
    "numbers": ["[1, 2]", '["1"]', ["1", 2], "null"],
    "distinct": [[1, 1]],
    "pair": [["1", "no"], "[1, true]"],
    "table": [{"a": "1.5"}, '{"a": "2"}'],
    "pet": [
        {"kind": "cat", "lives": "9"},
        {"kind": "cat", "lives": 9, "name": "Tom"},
        '{"kind": "cat", "lives": 9}',
        DOG | {"puppies": [DOG | {"is_good": "no"}]},
    ],
    "when": [1_700_000_000, "2026-01-01 10:00"],
    "word": ["Müller", "名前", "abc\n"],
    "digits": ["\u0661\u0662"],
    "lower": ["ABC", "abc\n"],
    "lines": ["a\nb"],
    "two": ["😀"],
    "short": [" ab ", "😀😀"],
    "long": ["😀"],
    "step": [0.1 + 0.2, 0.7],
    "filter[id]": [1],
    "unlisted": [1],
}
CALLS = [{name: value} for name, values in VALUES.items() for value in values]
WRONG = [
    {"count": "five"},
    {"flag": "perhaps"},
    {"text": 5},
    {"numbers": "[1"},
    {"pet": {"kind": "cat"}},
    {"word": "a b"},
    {"lower": "Müller"},
    {"short": "abc"},
    {"small": "11"},
]


def argv_of(name):
    if name.startswith("zod"):
        return [peers.NODE, SERVERS / "typed.cjs", peers.PEERS, f"v{name[-1]}"]
    return [peers.OLD_SDK_PYTHON if name == "python1" else sys.executable, SERVERS / "typed.py"]


def called_directly(argv, calls):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, text=True, **pipes) as server:

        def send(method, **fields):
            print(json.dumps({"jsonrpc": "2.0", "method": method} | fields), file=server.stdin)
            server.stdin.flush()
            return "id" in fields and json.loads(server.stdout.readline())["result"]

        hello = {"protocolVersion": LEGACY, "clientInfo": {"name": "direct", "version": "1"}}
        send("initialize", id=0, params=hello | {"capabilities": {}})
        send("notifications/initialized")
        return [
            send("tools/call", id=number, params={"name": "take", "arguments": arguments})
            for number, arguments in enumerate(calls, 1)
        ]


@pytest.mark.parametrize("name", ["python1", "python2", "zod3", "zod4"])
def test_what_a_server_takes_directly_gives_the_same_through_the_gateway(name, tmp_path):
    direct = called_directly(argv_of(name), WRONG + CALLS)
    taken = [
        (arguments, text_of(result))
        for arguments, result in zip(CALLS, direct[len(WRONG) :], strict=True)
        if not result.get("isError")
    ]
    assert len(taken) > len(CALLS) / 2 and all(one["isError"] for one in direct[: len(WRONG)])
    servers = {"s": command(argv_of(name), reads=[], effect="read")}
    with Gateway(tmp_path, servers) as gateway, WireClient(gateway) as client:
        assert [(one, text_of(client.call("s__take", one))) for one, _ in taken] == taken
        for arguments in WRONG:
            assert verdict_of(client.call("s__take", arguments))["reason"] == "invalid_arguments"

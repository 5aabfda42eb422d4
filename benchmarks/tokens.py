"""CPU a call with an OAuth access token and with a key, on one gateway."""

import json
import sys
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from urllib.parse import urlencode

from benchmarks import calls
from benchmarks.client import KEY
from benchmarks.contenders import DIRECT, TIDEGATE, Contender, tidegate
from benchmarks.process import running
from benchmarks.report import Table
from benchmarks.workload import MODERN

_CLIENT = f"clients: [{{id: app, secret: secret-{KEY}, user: bench}}]"
CONTENDERS = {TIDEGATE.name: replace(TIDEGATE, command=partial(tidegate, more_auth=_CLIENT))}


async def run(contenders: dict[str, Contender], rounds: int, seconds: float) -> list[Table]:
    table = Table(f"tools/call, {MODERN} client")
    async with (
        running(DIRECT) as upstream,
        running(contenders[TIDEGATE.name], upstream.port) as server,
    ):
        bearers = {"key": KEY, "access token": access_token(server.port)}
        for number in range(1, rounds + 1):
            print(f"Round {number} of {rounds}", file=sys.stderr)
            for name, bearer in bearers.items():
                table.add(name, await calls.measure(server, MODERN, seconds, bearer))
    table.add_ratio("CPU / a key's", calls.CPU, "key")
    return [table]


def access_token(port: int) -> str:
    form = {
        "grant_type": "client_credentials",
        "client_id": "app",
        "client_secret": f"secret-{KEY}",
    }
    connection = HTTPConnection("127.0.0.1", port)
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    connection.request("POST", "/oauth/token", urlencode(form), headers)
    return str(json.load(connection.getresponse())["access_token"])

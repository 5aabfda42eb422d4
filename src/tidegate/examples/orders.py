"""An MCP server over a SQLite database of orders: five tools, a resource and a prompt.

    python -m tidegate.examples.orders [DATABASE]

It speaks stdio. A new database is filled with sample orders; without a path it is a temporary one.
"""

import argparse
import asyncio
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal, get_args

import jwt
from mcp.server.mcpserver import AcceptedElicitation, Context, Elicit, ElicitationResult, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

DEFAULT_LIMIT = 20
MAX_LIMIT = 100
RECENT_COUNT = 10
READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)
DESTRUCTIVE = ToolAnnotations(destructive_hint=True, open_world_hint=False)

Status = Literal["pending", "shipped", "delivered", "cancelled"]
STATUSES = get_args(Status)
# Models send 1001 as readily as "1001", so the schema allows both.
Id = int | str


class Order(BaseModel):
    order_id: int
    customer_id: int
    customer_email: str
    item: str
    total_cents: int
    status: Status
    placed_on: date


class OrderPage(BaseModel):
    orders: list[Order] = Field(description="Newest first.")
    limit: int = Field(description="The limit that was applied.")
    truncated: bool = Field(description="True only if more orders match than were returned.")


class Confirmation(BaseModel):
    confirm: bool = Field(title="Cancel the order")


class Person(BaseModel):
    user: str
    groups: list[str]


def verified_caller(context: Context) -> Person:
    """Return the caller, after verifying the gateway's signed assertion of who they are.

    With `identity: true`, the gateway adds the assertion to each call, and puts its public keys in our environment.
    """
    assertion = (context.request_context.meta or {}).get("tidegate/identity")
    if not isinstance(assertion, str) or "TIDEGATE_JWKS" not in os.environ:
        raise ToolError("Nobody vouches for this call. Set `identity: true` for this server.")
    try:
        keys = jwt.PyJWKSet.from_json(os.environ["TIDEGATE_JWKS"])
        claims = jwt.decode(
            assertion,
            keys[jwt.get_unverified_header(assertion)["kid"]],
            algorithms=["ES256"],
            issuer=os.environ["TIDEGATE_ISSUER"],
            audience=os.environ["TIDEGATE_AUDIENCE"],
        )
    except (jwt.PyJWTError, KeyError):
        raise ToolError("The caller's identity does not verify.") from None
    return Person(user=claims["sub"], groups=claims["groups"])


def create_server(database: Path) -> MCPServer:
    prepare(database)
    server = MCPServer(
        "orders",
        version="1.0.0",
        instructions="Looks up a shop's orders. Call query_orders with no arguments to see some.",
        log_level="WARNING",
    )

    @server.tool(title="Order status", annotations=READ_ONLY)
    def order_status(order_id: Annotated[Id, Field(description="An id from query_orders, such as 1001.")]) -> Order:
        """Look up one order: its status, customer, item, total and date."""
        return one_order(database, order_id)

    @server.tool(title="Query orders", annotations=READ_ONLY)
    def query_orders(
        customer_id: Annotated[
            Id | None, Field(description="Only this customer's. The sample customers are 1 to 4.")
        ] = None,
        status_filter: Annotated[Status | None, Field(description="Only in this status.")] = None,
        limit: Annotated[
            int, Field(ge=1, description=f"How many at most. Over {MAX_LIMIT} means {MAX_LIMIT}.")
        ] = DEFAULT_LIMIT,
    ) -> OrderPage:
        """List orders, newest first, with their order and customer ids. Filters are optional."""
        # The server enforces the cap, since a model may ignore the description.
        limit = min(limit, MAX_LIMIT)
        return find_orders(database, customer_id=customer_id, status=status_filter, limit=limit)

    # Asking through a resolver works with clients of every MCP revision. A resolver may run more than once.
    def ask_to_confirm(order_id: Id) -> Elicit[Confirmation]:
        order = one_order(database, order_id)
        if order.status != "pending":
            raise ToolError(f"Order {order_id} is {order.status}. Only pending ones can be cancelled.")
        return Elicit(f"Cancel order {order_id} ({order.item})?", Confirmation)

    # Clients get the question under the key `module:qualname`, and the SDK has no option to choose another.
    ask_to_confirm.__module__, ask_to_confirm.__qualname__ = "orders", "confirm"

    @server.tool(title="Cancel an order", annotations=DESTRUCTIVE)
    def cancel_order(
        order_id: Annotated[Id, Field(description="The id of a pending order, such as 1001.")],
        answer: Annotated[ElicitationResult[Confirmation], Resolve(ask_to_confirm)],
    ) -> Order:
        """Ask the user, and cancel a pending order if they agree. Gives the order as it is."""
        if isinstance(answer, AcceptedElicitation) and answer.data.confirm:
            with closing(sqlite3.connect(database)) as connection, connection:
                connection.execute(
                    "UPDATE orders SET status = 'cancelled' WHERE order_id = ? AND status = 'pending'", [str(order_id)]
                )
        return one_order(database, order_id)

    @server.tool(title="Sales report", annotations=READ_ONLY)
    async def sales_report(
        context: Context, seconds: Annotated[float, Field(ge=0, le=600, description="How long to take.")] = 2
    ) -> dict[str, int]:
        """Add up the orders in each status, in cents. Slow on purpose, it reports progress."""
        totals = {}
        for done, status in enumerate(STATUSES, 1):
            await asyncio.sleep(seconds / len(STATUSES))
            totals[status] = await asyncio.to_thread(total_cents, database, status)
            await context.report_progress(done, len(STATUSES), f"Added up the {status} orders.")
        return totals

    @server.tool(title="Who am I", annotations=READ_ONLY)
    def whoami(context: Context) -> Person:
        """Say for whom the gateway is calling."""
        return verified_caller(context)

    @server.resource("orders://recent", title="Recent orders", mime_type="application/json")
    def recent_orders() -> str:
        """The newest orders of all customers."""
        return find_orders(database, limit=RECENT_COUNT).model_dump_json(indent=2)

    @server.prompt(title="Draft an order update")
    def order_update(order_id: Annotated[str, Field(description="The order's id, such as 1001.")]) -> str:
        """Draft a message that tells a customer where their order stands."""
        return (
            f"Look up order {order_id} with the order_status tool. Then draft a short, friendly "
            "message that tells the customer its status. Promise nothing beyond that."
        )

    return server


def one_order(database: Path, order_id: Id) -> Order:
    found = find_orders(database, order_id=order_id, limit=1).orders
    if not found:
        raise ToolError(f"There is no order {order_id!r}. query_orders lists valid ids.")
    return found[0]


def total_cents(database: Path, status: str) -> int:
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT total(total_cents) FROM orders WHERE status = ?"
        return int(connection.execute(query, [status]).fetchone()[0])


def find_orders(
    database: Path,
    *,
    limit: int,
    order_id: Id | None = None,
    customer_id: Id | None = None,
    status: Status | None = None,
) -> OrderPage:
    """Return the newest orders that match all of the given filters."""
    # Arguments are bound, never written into the SQL. Ids go as text, which SQLite compares with
    # an INTEGER column as a number, so no id is too large to ask for.
    query = """
        SELECT * FROM orders
        WHERE (:order_id IS NULL OR order_id = :order_id)
          AND (:customer_id IS NULL OR customer_id = :customer_id)
          AND (:status IS NULL OR status = :status)
        ORDER BY placed_on DESC, order_id DESC
        LIMIT :limit + 1  -- the extra row tells whether there are more
    """
    filters = {"order_id": order_id, "customer_id": customer_id, "status": status}
    bound = {name: None if value is None else str(value) for name, value in filters.items()}
    # The SDK runs plain functions on worker threads, so each call has its own connection.
    with closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row
        rows = connection.execute(query, {**bound, "limit": limit}).fetchall()
    orders = [Order(**row) for row in rows[:limit]]
    return OrderPage(orders=orders, limit=limit, truncated=len(rows) > limit)


def prepare(database: Path) -> None:
    """Create the table and fill it with sample orders, unless it exists."""
    database.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        # Lock before checking for the table, so that several servers can start on one new file.
        connection.execute("BEGIN IMMEDIATE")
        if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'orders'").fetchone():
            return
        connection.execute("""
            CREATE TABLE orders (
                order_id INTEGER PRIMARY KEY,
                customer_id INTEGER NOT NULL,
                customer_email TEXT NOT NULL,
                item TEXT NOT NULL,
                total_cents INTEGER NOT NULL,
                status TEXT NOT NULL,
                placed_on TEXT NOT NULL
            )
        """)
        connection.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?, ?)", sample_orders())


def sample_orders() -> Iterator[tuple[int | str, ...]]:
    """Yield orders 1001 to 1160, one a day. Customer 1 has 120 of them, which is more than `MAX_LIMIT`."""
    emails = {
        1: "purchasing@wholesale.example",
        2: "office@bakery.example",
        3: "front-desk@hotel.example",
        4: "facilities@library.example",
    }
    customers = [1, 1, 2, 1, 1, 1, 3, 1, 1, 1, 2, 1, 1, 1, 4, 1]
    items = [("Desk lamp", 3400), ("Notebook", 650), ("Office chair", 18900), ("Kettle", 2750)]
    for n in range(160):
        customer = customers[n % len(customers)]
        item, price = items[n // 5 % len(items)]
        status = STATUSES[n // 10 % len(STATUSES)]
        placed_on = date(2026, 1, 1) + timedelta(days=n)
        yield 1001 + n, customer, emails[customer], item, price, status, placed_on.isoformat()


def main() -> None:
    parser = argparse.ArgumentParser(description="An example MCP server of orders, over stdio.")
    parser.add_argument("database", nargs="?", type=Path, help="default: a temporary file")
    database = parser.parse_args().database
    with ExitStack() as cleanup:
        database = database or Path(cleanup.enter_context(TemporaryDirectory()), "orders.db")
        try:
            server = create_server(database)
        except (OSError, sqlite3.Error) as error:
            parser.error(f"cannot use {database}: {error}")
        server.run()


if __name__ == "__main__":
    main()

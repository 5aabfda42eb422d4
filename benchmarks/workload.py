"""The one tool that is called: the upstream serves it, and the client checks answers against it."""

from typing import Any

Json = dict[str, Any]

MODERN = "2026-07-28"
LEGACY = "2025-11-25"
META = "io.modelcontextprotocol/"

STATUSES = ["open", "shipped", "delivered", "returned"]

TOOL: Json = {
    "name": "find_orders",
    "description": "Find a customer's orders, newest first.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "customer_id": {"type": "string", "maxLength": 40, "description": "Such as C-1042."},
            "status": {"type": "string", "enum": STATUSES},
            "limit": {"type": "integer", "minimum": 1, "maximum": 100, "default": 20},
            "fields": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["customer_id", "status"],
        "additionalProperties": False,
    },
}


def arguments_for(number: int) -> Json:
    """Different for every call, so that neither a cache nor a crossed answer can pass."""
    return {
        "customer_id": f"C-{number}",
        "status": STATUSES[number % len(STATUSES)],
        "limit": 4 + number % 97,
        "fields": ["total", "carrier"],
    }


def content_for(arguments: Json) -> list[Json]:
    customer, status = arguments["customer_id"], arguments["status"]
    orders = "\n".join(
        f"Order {customer}-{n} is {status}: total {n * 19}.90 EUR, carried by Northern Parcel."
        for n in range(1, 1 + min(4, arguments.get("limit", 20)))
    )
    return [{"type": "text", "text": orders}]

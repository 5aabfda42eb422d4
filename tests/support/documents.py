"""Tools to search among."""

import hashlib

from tidegate.catalog.search import SearchDocument


def document(name, description="", *, server="one", about="", **more):
    tool = {"name": name, "description": description, **more}
    return SearchDocument(hashlib.sha256(ascii((server, about, tool)).encode()).hexdigest(), server, about, tool)


OFFICE = [
    document("send_email", "Send an email to a recipient."),
    document("get_forecast", "Get the weather forecast for a city."),
    document("run_sql", "Run a statement against the database."),
    document("list_events", "List the events of a calendar."),
]

"""Calling a tool from a form. The call is the visitor's own, and passes every guard."""

import secrets
from contextlib import suppress
from typing import Any

from tidegate.audit.outcomes import Ending, ending_of
from tidegate.catalog.shelf import Item
from tidegate.console import schema_form
from tidegate.console.listings import listing_named, listings_for
from tidegate.console.visit import Visit, not_found
from tidegate.console.wording import LONGEST_TEXT
from tidegate.core.call import Call, Continuation
from tidegate.core.errors import UserError
from tidegate.core.text import counted
from tidegate.core.verdict import VERDICT_KEY
from tidegate.pipeline.output.joining import is_capped
from tidegate.store.tickets import Tickets
from tidegate.wire.codec import Object, indented
from tidegate.wire.jsonrpc import RpcError

MAX_PARTS = 50

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ROUND, _SENT = "playground round", "playground form"
_SHOWN_IN_PART = "Only its start is shown. `tidegate call` prints all of a result."
_REMEMBERED_FOR = 12 * 3600


async def show(visit: Visit, rest: str) -> None:
    if "tool" in visit.query:
        return await _show_form(visit, await _tool(visit))
    listings = [
        one for one in listings_for(visit) if visit.query.get("server", one.name) == one.name
    ]
    if len(listings) == 1:  # Asking each of many could start as many processes.
        listings = [await listings[0].asked()]
    tools = [
        tool
        for listing in listings
        for tool in listing.usable_tools
        if visit.matches(tool.subject, tool.definition.get("description"))
    ]
    is_starting = any(listing.state == "starting" for listing in listings)
    return await visit.show("playground", tools=visit.paged(tools), is_starting=is_starting)


async def call(visit: Visit, rest: str) -> None:
    tool, tickets = await _tool(visit), Tickets(visit.services.database, visit.services.secret)
    if "round" in visit.form:
        return await _answer(visit, tool, tickets)
    try:
        arguments = _arguments(visit, tool)
    except UserError as error:
        return await _show_form(visit, tool, mistake=str(error))
    if not await tickets.is_new(_SENT, visit.form["once"], _REMEMBERED_FOR):
        mistake = "That form had been sent before, so no call was made. Send it again if you like."
        return await _show_form(visit, tool, mistake=mistake)
    typed = {name: text for name, text in visit.form.items() if name.startswith(("value", "json"))}
    params = {"name": tool.name, "arguments": arguments}
    return await _make_round(visit, tool, tickets, {"params": params, "typed": typed}, None)


async def _answer(visit: Visit, tool: Item, tickets: Tickets) -> None:
    ticket, action = visit.form["round"], visit.form["action"]
    kind = _kind_of_round(visit, tool)
    if action not in ("accept", "decline") or (held := await tickets.read(kind, ticket)) is None:
        return await _show_form(visit, tool, mistake="That question is no longer open.")
    questions, answers = _questions(held["questions"]), dict[str, Object]()
    try:
        for key, (_, fields) in questions.items():
            answers[key] = {"action": action}
            if action == "accept":
                answers[key]["content"] = schema_form.value_of(fields, visit.form, fills_in=True)
    except UserError as mistake:
        asking = {"questions": questions, "round": ticket}
        return await _show_form(visit, tool, held["typed"], mistake=str(mistake), **asking)
    if await tickets.take(kind, ticket) is None:
        return await _show_form(visit, tool, mistake="That question has just been answered.")
    held["params"].pop("inputResponses", None)
    if answers:
        held["params"]["inputResponses"] = answers
    return await _make_round(visit, tool, tickets, held, Continuation(*held["state"]))


async def _make_round(
    visit: Visit, tool: Item, tickets: Tickets, held: Object, resumes: Continuation | None
) -> None:
    caller = visit.caller._replace(server=tool.subject.server)
    call, typed = Call(caller, "tools/call", dict(held["params"]), resumes=resumes), held["typed"]
    try:
        result = await visit.services.pipeline.handle(call)
    except RpcError as error:
        return await _show_form(
            visit, tool, typed, error=error, ending=Ending.FAILED, call_id=call.id
        )
    if result["resultType"] == "complete":
        verdict = result.get("_meta", {}).get(VERDICT_KEY)
        shown = {"verdict": verdict, "ending": _ending(result, verdict), "parts": _parts(result)}
        return await _show_form(visit, tool, typed, result=result, call_id=call.id, **shown)
    held |= {"questions": result.get("inputRequests", {}), "state": result["requestState"]}
    kind = _kind_of_round(visit, tool)
    seconds = visit.services.config.limits.input_timeout
    ticket = await tickets.issue(kind, held, seconds, visit.visitor.person)
    return await _show_form(
        visit, tool, typed, questions=_questions(held["questions"]), round=ticket
    )


def _kind_of_round(visit: Visit, tool: Item) -> str:
    """Its ticket is good only for that person and tool."""
    return f"{_ROUND} {visit.visitor.person} {tool.subject}"


async def _show_form(visit: Visit, tool: Item, typed: Object | None = None, **outcome: Any) -> None:
    schema = tool.definition["inputSchema"]
    fits = schema_form.fits_a_form(schema)
    await visit.show(
        "try",
        tool=tool,
        fits=fits,
        fields=schema_form.fields_for(schema) if fits and "json" not in visit.query else None,
        typed=visit.form if typed is None else typed,
        once=secrets.token_urlsafe(16),
        outcome=outcome,
    )


async def _tool(visit: Visit) -> Item:
    listing = await listing_named(visit, visit.query["server"]).asked()
    for tool in listing.usable_tools:
        if tool.name == visit.query["tool"]:
            return tool
    raise not_found("The server has no such tool.")


def _arguments(visit: Visit, tool: Item) -> Object:
    schema, text = tool.definition["inputSchema"], visit.form.get("json")
    if text is None and "json" not in visit.query and schema_form.fits_a_form(schema):
        return schema_form.value_of(schema_form.fields_for(schema), visit.form)
    if type(arguments := schema_form.parsed("arguments", text or "{}")) is not dict:
        raise UserError("The arguments must be a JSON object.")
    return arguments


def _questions(requests: Object) -> dict[str, tuple[str, list[schema_form.Field]]]:
    return {
        key: (
            str(request["params"].get("message", "")),
            schema_form.fields_for(request["params"].get("requestedSchema"), f"answer{position}"),
        )
        for position, (key, request) in enumerate(requests.items())
    }


def _ending(result: Object, verdict: Object | None) -> Ending:
    if verdict:
        return Ending.HELD if verdict["decision"] == "hold" else ending_of(verdict["reason"])
    return Ending.FAILED if result.get("isError") else Ending.OK


def _parts(result: Object) -> list[tuple[str, str]]:
    """What a page can show as it is. No SVG, which is markup."""
    content, parts = result.get("content"), []
    for part in content if type(content) is list else ():
        match part:
            case {"text": str(text)} | {"resource": {"text": str(text)}}:
                parts.append(("text", text := _readable(text)))
                if len(text) > LONGEST_TEXT:
                    parts.append(
                        ("note", f"This text has {len(text):,} characters. {_SHOWN_IN_PART}")
                    )
            case {"data": str(data), "mimeType": str(kind)} if kind in _IMAGES:
                parts.append(("image", f"data:{kind};base64,{data}"))
            case {"uri": str(uri)} | {"resource": {"uri": str(uri)}}:
                parts.append(("note", f"A resource: {uri}"))
            case _:
                parts.append(("note", f"Not shown: {part.get('mimeType') or part.get('type')}"))
    if len(parts) > MAX_PARTS:
        parts[MAX_PARTS:] = [("note", f"And {counted(len(parts) - MAX_PARTS, 'more part')}.")]
    if is_capped(result):
        parts.append(("note", f"This result is over the output cap. {_SHOWN_IN_PART}"))
    return parts


def _readable(text: str) -> str:
    """Many tools answer with JSON on one line."""
    if text.startswith(("{", "[")) and "\n" not in text and len(text) < LONGEST_TEXT:
        with suppress(UserError):
            return indented(schema_form.parsed("text", text)).decode()
    return text

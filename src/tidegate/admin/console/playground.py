"""The Playground pages, which call a tool from a form. The call is the user's own, and passes every guard."""

import secrets
from contextlib import suppress
from typing import Any

from tidegate.admin.console import schema_form
from tidegate.admin.console.formatting import MAX_TEXT_CHARS
from tidegate.admin.console.listings import server_view, server_views
from tidegate.admin.console.page_context import PageContext, not_found
from tidegate.catalog.catalog import CatalogEntry
from tidegate.core.call import Call, Continuation
from tidegate.core.errors import UserError
from tidegate.core.text import pluralize
from tidegate.core.verdict import VERDICT_KEY
from tidegate.core.wire.codec import Object, indented
from tidegate.core.wire.jsonrpc import RpcError
from tidegate.pipeline.output.reassemble import is_capped
from tidegate.security.audit.outcomes import OutcomeKind, classify_outcome
from tidegate.store.one_time_tokens import OneTimeTokens

MAX_PARTS = 50

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ROUND_TOKEN_KIND, _FORM_NONCE_KIND = "playground round", "playground form"
_TRUNCATION_NOTE = "Only its start is shown. `tidegate call` prints all of a result."
_FORM_NONCE_TTL = 12 * 3600


async def show(ctx: PageContext, subpath: str) -> None:
    if "tool" in ctx.query:
        return await _show_form(ctx, await _requested_tool(ctx))
    views = [view for view in server_views(ctx) if ctx.query.get("server", view.name) == view.name]
    if len(views) == 1:  # Fetching from every server could start a process for each.
        views = [await views[0].fetch_tools()]
    usable = (tool for view in views for tool in view.usable_tools)
    tools = [tool for tool in usable if ctx.matches_search(tool.subject, tool.definition.get("description"))]
    is_starting = any(view.state == "starting" for view in views)
    return await ctx.render("playground", tools=ctx.paginate(tools), is_starting=is_starting)


async def handle_post(ctx: PageContext, subpath: str) -> None:
    """Make a call, or answer its questions. Each form works once, so that reloading a page repeats no call."""
    tool, tokens = await _requested_tool(ctx), OneTimeTokens(ctx.runtime.database, ctx.runtime.secret)
    if "round" in ctx.form:
        return await _submit_answers(ctx, tool, tokens)
    try:
        arguments = _arguments_from_form(ctx, tool)
    except UserError as error:
        return await _show_form(ctx, tool, form_error=str(error))
    if not await tokens.record_first_use(_FORM_NONCE_KIND, ctx.form["once"], _FORM_NONCE_TTL):
        form_error = "That form had been sent before, so no call was made. Send it again if you like."
        return await _show_form(ctx, tool, form_error=form_error)
    form_values = {name: text for name, text in ctx.form.items() if name.startswith(("value", "json"))}
    params = {"name": tool.name, "arguments": arguments}
    return await _run_round(ctx, tool, tokens, {"params": params, "typed": form_values}, None)


async def _submit_answers(ctx: PageContext, tool: CatalogEntry, tokens: OneTimeTokens) -> None:
    token, action = ctx.form["round"], ctx.form["action"]
    kind = _round_token_kind(ctx, tool)
    if action not in ("accept", "decline") or (state := await tokens.peek(kind, token)) is None:
        return await _show_form(ctx, tool, form_error="That question is no longer open.")
    questions, answers = _question_forms(state["questions"]), dict[str, Object]()
    try:
        for key, (_, fields) in questions.items():
            answers[key] = {"action": action}
            if action == "accept":
                answers[key]["content"] = schema_form.parse_form(fields, ctx.form, fill_defaults=True)
    except UserError as error:
        return await _show_form(ctx, tool, state["typed"], form_error=str(error), questions=questions, round=token)
    if await tokens.consume(kind, token) is None:
        return await _show_form(ctx, tool, form_error="That question has just been answered.")
    state["params"].pop("inputResponses", None)
    if answers:
        state["params"]["inputResponses"] = answers
    return await _run_round(ctx, tool, tokens, state, Continuation(*state["state"]))


async def _run_round(
    ctx: PageContext, tool: CatalogEntry, tokens: OneTimeTokens, state: Object, resumes: Continuation | None
) -> None:
    """Send one round of a call, and show its result or the server's questions."""
    caller = ctx.caller._replace(server=tool.subject.server)
    call, form_values = Call(caller, "tools/call", dict(state["params"]), continuation=resumes), state["typed"]
    try:
        result = await ctx.runtime.pipeline.handle(call)
    except RpcError as error:
        return await _show_form(ctx, tool, form_values, error=error, outcome_kind=OutcomeKind.FAILED, call_id=call.id)
    if result["resultType"] == "complete":
        verdict = result.get("_meta", {}).get(VERDICT_KEY)
        shown = {"verdict": verdict, "outcome_kind": _outcome_kind(result, verdict), "parts": _display_parts(result)}
        return await _show_form(ctx, tool, form_values, result=result, call_id=call.id, **shown)
    state |= {"questions": result.get("inputRequests", {}), "state": result["requestState"]}
    seconds = ctx.runtime.config.limits.input_timeout
    token = await tokens.issue(_round_token_kind(ctx, tool), state, seconds, ctx.session_user.person)
    return await _show_form(ctx, tool, form_values, questions=_question_forms(state["questions"]), round=token)


def _round_token_kind(ctx: PageContext, tool: CatalogEntry) -> str:
    """Name the kind of a round's token so that it works only for this person and tool."""
    return f"{_ROUND_TOKEN_KIND} {ctx.session_user.person} {tool.subject}"


async def _show_form(ctx: PageContext, tool: CatalogEntry, form_values: Object | None = None, **outcome: Any) -> None:
    schema = tool.definition["inputSchema"]
    fits = schema_form.fits_in_form(schema)
    await ctx.render(
        "try",
        tool=tool,
        fits=fits,
        fields=schema_form.fields_for(schema) if fits and "json" not in ctx.query else None,
        typed=ctx.form if form_values is None else form_values,
        once=secrets.token_urlsafe(16),
        outcome=outcome,
    )


async def _requested_tool(ctx: PageContext) -> CatalogEntry:
    view = await server_view(ctx, ctx.query["server"]).fetch_tools()
    for tool in view.usable_tools:
        if tool.name == ctx.query["tool"]:
            return tool
    raise not_found("The server has no such tool.")


def _arguments_from_form(ctx: PageContext, tool: CatalogEntry) -> Object:
    schema, text = tool.definition["inputSchema"], ctx.form.get("json")
    if text is None and "json" not in ctx.query and schema_form.fits_in_form(schema):
        return schema_form.parse_form(schema_form.fields_for(schema), ctx.form)
    if type(arguments := schema_form.parse_json("arguments", text or "{}")) is not dict:
        raise UserError("The arguments must be a JSON object.")
    return arguments


def _question_forms(requests: Object) -> dict[str, tuple[str, list[schema_form.SchemaField]]]:
    forms = {}
    for position, (key, request) in enumerate(requests.items()):
        fields = schema_form.fields_for(request["params"].get("requestedSchema"), f"answer{position}")
        forms[key] = str(request["params"].get("message", "")), fields
    return forms


def _outcome_kind(result: Object, verdict: Object | None) -> OutcomeKind:
    if verdict:
        return OutcomeKind.HELD if verdict["decision"] == "hold" else classify_outcome(verdict["reason"])
    return OutcomeKind.FAILED if result.get("isError") else OutcomeKind.OK


def _display_parts(result: Object) -> list[tuple[str, str]]:
    """Turn a result into (kind, content) parts for the page. SVG is not shown, since it is markup."""
    content, parts = result.get("content"), []
    for part in content if type(content) is list else ():
        match part:
            case {"text": str(text)} | {"resource": {"text": str(text)}}:
                parts.append(("text", text := _indent_if_json(text)))
                if len(text) > MAX_TEXT_CHARS:
                    parts.append(("note", f"This text has {len(text):,} characters. {_TRUNCATION_NOTE}"))
            case {"data": str(data), "mimeType": str(kind)} if kind in _IMAGE_TYPES:
                parts.append(("image", f"data:{kind};base64,{data}"))
            case {"uri": str(uri)} | {"resource": {"uri": str(uri)}}:
                parts.append(("note", f"A resource: {uri}"))
            case _:
                parts.append(("note", f"Not shown: {part.get('mimeType') or part.get('type')}"))
    if len(parts) > MAX_PARTS:
        parts[MAX_PARTS:] = [("note", f"And {pluralize(len(parts) - MAX_PARTS, 'more part')}.")]
    if is_capped(result):
        parts.append(("note", f"This result is over the output cap. {_TRUNCATION_NOTE}"))
    return parts


def _indent_if_json(text: str) -> str:
    """Indent JSON that is all on one line, as many tools return it."""
    if text.startswith(("{", "[")) and "\n" not in text and len(text) < MAX_TEXT_CHARS:
        with suppress(UserError):
            return indented(schema_form.parse_json("text", text)).decode()
    return text

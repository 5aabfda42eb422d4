"""`tidegate taint`: shows and clears what each user's apps have read."""

from typing import Annotated, NamedTuple

from typer import Argument, Option, Typer

from tidegate.admin.actions.approvals import clear_conversation, clear_taint
from tidegate.admin.actions.context import AdminContext
from tidegate.cli import options
from tidegate.cli.admin import run_admin
from tidegate.cli.terminal import format_time, show_json, show_table
from tidegate.core.conversation import MAX_ID_LENGTH, is_conversation_id
from tidegate.core.errors import UserError
from tidegate.core.principal import fold_case
from tidegate.core.text import escape_invisible, pluralize
from tidegate.runtime.serving.logs import eprint
from tidegate.security.taint.conversations import ConversationKey, count_tainted, select_conversation, select_tainted
from tidegate.security.taint.store import CLEAN, Taint, TaintKey, select_taints

app = Typer()

User = Annotated[str | None, Argument(help="Only this user. Over stdio that is `local`.")]
UserOption = Annotated[str | None, Option("--user", help="The same as USER.")]
Client = Annotated[str | None, Option(help="Only through this key or client, by its id.")]
ConversationId = Annotated[str | None, Option("--conversation", metavar="ID", help="Only this conversation of a host.")]

_MAX_CONVERSATIONS_SHOWN = 20


class _Tainted(NamedTuple):
    """A principal's taint, with that of some of its conversations."""

    taint: Taint
    conversations: dict[str, Taint]
    conversation_count: int


@app.command("list", hidden=True)
@app.command()
def show(
    user: User = None,
    user_option: UserOption = None,
    client: Client = None,
    conversation: ConversationId = None,
    as_json: options.Json = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Show where taint came from. `tidegate audit` has the calls."""
    found = run_admin(options.storage(config_file, data), _find_tainted, user or user_option, client, conversation)
    if as_json:
        return show_json([_tainted_json(key, tainted) for key, tainted in found.items()])
    if not found:
        return eprint("No such conversation is tainted." if conversation else "Nobody is tainted.")
    heading = ("SOURCE", "READS", "SINCE", "CALL")
    if not any(one.conversations or one.taint.outside is not one.taint for one in found.values()):
        rows = [(*key, *row) for key, one in found.items() for row in _source_rows(one.taint)]
        return show_table([("USER", "CLIENT", *heading), *rows])
    rows = [(*key, *row) for key, one in found.items() for row in _conversation_rows(one, with_rest=not conversation)]
    show_table([("USER", "CLIENT", "CONVERSATION", *heading), *rows])
    if not conversation and any(one.conversation_count > len(one.conversations) for one in found.values()):
        eprint(
            f"These are each host's latest {_MAX_CONVERSATIONS_SHOWN} conversations. --conversation shows any other."
        )
    return None


options.set_default_command(app, show)


@app.command()
def clear(
    user: User = None,
    user_option: UserOption = None,
    client: Client = None,
    conversation: ConversationId = None,
    keep_conversations: Annotated[
        bool, Option("--keep-conversations", help="Leave each conversation of a host what it has read itself.")
    ] = False,
    everybody: Annotated[bool, Option("--all", help="Every user's.")] = False,
    config_file: options.ConfigFile = None,
    data: options.Data = None,
) -> None:
    """Clear it, once the conversations that read it are over."""
    if conversation is not None and keep_conversations:
        raise UserError("Give --conversation or --keep-conversations, but not both.")

    async def clear_taints(admin: AdminContext) -> None:
        found = await _find_tainted(admin, user or user_option, client, conversation)
        users = sorted({taint_key.person for taint_key in found})
        if len(users) > 1 and not everybody:
            raise UserError(f"Name one of {', '.join(users[:20])}, or give --all.")
        for taint_key, tainted in found.items():
            whose = f"{taint_key.person} through {taint_key.client}"
            if conversation is None:
                await clear_taint(admin, taint_key, keeps_conversations=keep_conversations)
                count = 0 if keep_conversations else tainted.conversation_count
                also = f", and of {pluralize(count, 'conversation')}" if count else ""
                eprint(f"Cleared the taint of {whose}{also}.")
                continue
            await clear_conversation(admin, ConversationKey(taint_key, conversation))
            eprint(f"Cleared the taint of that conversation of {whose}.")
            if tainted.taint.outside.sources:
                eprint("What its host has read outside conversations still counts. --keep-conversations clears that.")
        if not found:
            eprint("There is no such taint. `tidegate taint` shows what there is.")

    run_admin(options.storage(config_file, data), clear_taints)


async def _find_tainted(
    admin: AdminContext, user: str | None, client: str | None, conversation_id: str | None
) -> dict[TaintKey, _Tainted]:
    if conversation_id is not None and not is_conversation_id(conversation_id):
        raise UserError(f"A conversation's id has 1 to {MAX_ID_LENGTH} printable characters.")
    found = {}
    async with admin.database.read() as connection:
        taints, counts = await select_taints(connection), await count_tainted(connection)
        for key in sorted({*counts, *(key for key in taints if taints[key].sources)}):
            if client not in (None, key.client) or (user is not None and key.person != fold_case(user)):
                continue
            if conversation_id is None:
                conversations = await select_tainted(connection, key, _MAX_CONVERSATIONS_SHOWN) if key in counts else {}
            elif (stored := await select_conversation(connection, ConversationKey(key, conversation_id))).taint.sources:
                conversations = {conversation_id: stored.taint}
            else:
                continue
            found[key] = _Tainted(taints.get(key, CLEAN), conversations, counts.get(key, 0))
    return found


def _source_rows(taint: Taint) -> list[tuple[str, ...]]:
    return [
        (escape_invisible(str(source)), ",".join(source.labels), format_time(source.time), source.call_id)
        for source in taint.sources.values()
    ]


def _conversation_rows(tainted: _Tainted, *, with_rest: bool) -> list[tuple[str, ...]]:
    """Each source under the conversations that have read it. `with_rest` adds those of conversations not shown."""
    taint = tainted.taint
    parts = [("(all)", taint.outside), *tainted.conversations.items()]
    shown = {key for _, part in parts for key in part.sources}
    if with_rest:
        parts.append(("(others)", Taint(source for key, source in taint.sources.items() if key not in shown)))
    return [(escape_invisible(name), *row) for name, part in parts for row in _source_rows(part)]


def _tainted_json(key: TaintKey, tainted: _Tainted) -> dict[str, object]:
    listed = {"user": key.person, "client": key.client} | _taint_json(tainted.taint)
    if tainted.conversations or tainted.taint.outside is not tainted.taint:
        listed["outside"] = _taint_json(tainted.taint.outside)
        listed["conversations"] = [{"id": name} | _taint_json(taint) for name, taint in tainted.conversations.items()]
        listed["tainted_conversations"] = tainted.conversation_count
    return listed


def _taint_json(taint: Taint) -> dict[str, object]:
    return {"reads": sorted(taint.labels), "sources": [source.to_json() for source in taint.sources.values()]}

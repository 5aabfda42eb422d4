"""One planned change to a client's file, and making it so that it can be undone."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tidegate.admin.client_setup.decisions.survey import find, strings, text_of
from tidegate.admin.client_setup.gateway_entry import ENTRY_NAME
from tidegate.admin.client_setup.records import Addition, EditRecord, SetupRecord, SetupStore
from tidegate.admin.client_setup.registry import ClientApp
from tidegate.config.document import ConfigError, Node
from tidegate.config.editing import Editor, KeyPath, editor_for, files
from tidegate.config.editing.jsonc import JsonEditor

_WHOLE_FILE_HEADING = (
    "# Your rules, under the names that Tidegate gives tools. `tidegate connect` writes this file anew."
)
_EMPTIED_FILE = "# Its MCP servers are behind Tidegate. `tidegate disconnect` puts them back."


@dataclass
class FileChange:
    """The planned change to one of a client's files."""

    original: Editor
    is_in_project: bool = False
    moved_servers: dict[KeyPath, str] = field(default_factory=dict)
    """The entries to remove, each with the name that its server has in the gateway's config."""
    new_entry: dict[str, Any] | None = None
    """The gateway's entry, if it has to be added to this file, or must replace another of its name."""
    entry_update: dict[str, Any] = field(default_factory=dict)
    """The settings to change in the gateway's entry, if it is there."""
    additions: list[Addition] = field(default_factory=list)
    withdrawals: list[Addition] = field(default_factory=list)
    """Earlier additions that no longer say what the user decided."""
    paragraphs: list[str] | None = None
    """The new content, if Tidegate writes this file whole."""

    def __bool__(self) -> bool:
        edits = self.moved_servers, self.new_entry, self.entry_update, self.additions, self.withdrawals
        return any(edits) or self.paragraphs is not None


def whole_file_text(paragraphs: list[str]) -> str:
    return "\n\n".join([_WHOLE_FILE_HEADING, *paragraphs]) + "\n"


def apply_change(client: ClientApp, change: FileChange, store: SetupStore) -> Path | None:
    """Make a change and record how to undo it. Returns the backup's path, or None if the file is new."""
    # Read the file again: a running client may have saved its settings while we waited for confirmation.
    path = change.original.path
    editor = editor_for(path, before := files.read(path))
    gateway_keys = client.section, ENTRY_NAME
    edits_entry = bool(change.new_entry or change.entry_update)
    watched = [*change.moved_servers, *[gateway_keys] * edits_entry]
    if any(editor.value(keys) != change.original.value(keys) for keys in watched):
        raise ConfigError(path, None, "its servers have just changed", "Run the command again")
    removed = [*change.moved_servers, *[gateway_keys] * bool(edits_entry and editor.find(gateway_keys))]
    after = files.encode_keeping_bom(before, edited_text(client, change, editor))
    backup = None if before is None else store.back_up(path, before)
    after_backup = store.back_up(path, after, "connected")
    # Save the record before the file. After a crash in between, undoing the unmade edit changes nothing.
    setup = store.load_setup(client.name) or SetupRecord()
    entry = gateway_keys if edits_entry else None
    setup.edits.append(EditRecord(str(path), backup, after_backup, removed, entry, additions=change.additions))
    store.save_setup(client.name, setup)
    files.write(path, after)
    return store.backup_folder / backup if backup else None


def edited_text(client: ClientApp, change: FileChange, editor: Editor) -> str:
    """Make a change in an editor, and return the text. It is never empty, which some apps take for a broken file."""
    if change.paragraphs is not None:
        return whole_file_text(change.paragraphs)
    gateway_keys = client.section, ENTRY_NAME
    if change.new_entry:
        editor.remove(gateway_keys)
        editor.add(gateway_keys, change.new_entry)
    for key, value in change.entry_update.items():
        editor.put((*gateway_keys, key), value)
    editor.remove(*change.moved_servers)
    for addition in change.withdrawals:
        take_back(editor, addition)
    for addition in change.additions:
        _add(editor, addition)
    return editor.text if editor.text.strip() else _EMPTIED_FILE + editor.newline


def has_addition(editor: Editor, addition: Addition) -> bool:
    if not addition.keys:
        return f"\n{addition.value}\n" in text_of(editor.path)
    return _find_value(editor, addition) is not None


def take_back(editor: Editor, addition: Addition, earlier: Editor | None = None) -> None:
    """Remove an addition unless the user has changed it, and what is then empty and not in an earlier version."""
    if not addition.keys or (node := _find_value(editor, addition)) is None:
        return
    if not addition.is_item:
        editor.remove(addition.keys)
    elif isinstance(editor, JsonEditor) and (parent := editor.find(addition.keys)):
        editor.remove_from(parent, node)
    else:
        editor.put(addition.keys, [item for item in editor.value(addition.keys) if item != addition.value])
    for keys in (addition.keys[:depth] for depth in range(len(addition.keys), 0, -1)):
        if (left := find(editor, *keys)) and left.to_python() in ([], {}) and not (earlier and find(earlier, *keys)):
            editor.remove(keys)


def _find_value(editor: Editor, addition: Addition) -> Node | None:
    node = find(editor, *addition.keys)
    candidates = [] if node is None else node.one_or_more() if addition.is_item else [node]
    return next((one for one in reversed(candidates) if one.to_json() == addition.value), None)


def _add(editor: Editor, addition: Addition) -> None:
    keys, value = addition.keys, addition.value
    if not addition.is_item:
        if isinstance(editor, JsonEditor) and addition.after:
            editor.put_after(keys, value, addition.after)
        else:
            editor.put(keys, value)
    elif isinstance(editor, JsonEditor) and (node := editor.find(keys)) and node.kind == "list":
        if _find_value(editor, addition) is None:
            editor.append_to(node, json.dumps(value))
    else:
        editor.put(keys, [*(item.raw_text for item in strings(editor.find(keys))), value])

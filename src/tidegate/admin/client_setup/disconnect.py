"""Disconnects a client: removes the gateway's entry from its files, and restores its own servers and rules."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from pathlib import Path

from tidegate.admin.client_setup import gateway_entry
from tidegate.admin.client_setup.client_files import ClientFiles
from tidegate.admin.client_setup.decisions.gemini import ALLOWLIST_KEYS
from tidegate.admin.client_setup.file_change import take_back
from tidegate.admin.client_setup.records import Addition, EditRecord, SetupStore
from tidegate.config.document import ConfigError
from tidegate.config.editing import Editor, KeyPath, editor_for, files
from tidegate.config.locations import GatewayPaths

_NEW_TOOL_NAME = re.compile(rb"(?<![\w/.-])(?:mcp_+)?tidegate(?:_+|:)[\w-]+__[\w*-]+")


@dataclass
class RevertPlan:
    """The plan to undo all recorded edits of one file."""

    path: Path
    current: bytes
    reverted: bytes | None
    """The content to write, or None to delete a file that connecting created."""
    restored: list[KeyPath] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    had_entry: bool = False
    """Whether the gateway's entry was in this file."""
    taken_back: list[Addition] = field(default_factory=list)


def connected_home(client_files: ClientFiles) -> GatewayPaths | None:
    """Return the config and data folder that the client's gateway entry names, if it has one."""
    entries = (entry.node for file in client_files.files for entry in file.entries)
    return next(filter(None, map(gateway_entry.parse_paths, entries)), None)


def plan_disconnect(client_files: ClientFiles, store: SetupStore) -> list[RevertPlan]:
    """Plan to undo the recorded edits, newest first. A gateway entry that has no record is only removed."""
    setup, reverts = store.load_setup(client_files.client.name), {}
    for edit in reversed(setup.edits if setup else []):
        path = Path(edit.path)
        if path not in reverts and (content := files.read(path)) is not None:
            reverts[path] = RevertPlan(path, content, content)
        if path in reverts:
            _revert_edit(edit, reverts[path], store)
    gateway_keys = client_files.client.section, gateway_entry.ENTRY_NAME
    for file in client_files.files:
        entry = file.editor.find(gateway_keys)
        if entry and gateway_entry.parse_paths(entry) and file.path not in reverts:
            content = files.read(file.path) or b""
            (editor := editor_for(file.path, content)).remove(gateway_keys)
            note = "No record says which servers it had. Copy them from tidegate.yaml."
            edited = files.encode_keeping_bom(content, editor.text)
            reverts[file.path] = RevertPlan(file.path, content, edited, notes=[note], had_entry=True)
    for revert in reverts.values():
        if later := _NEW_TOOL_NAME.search(revert.reverted or b""):
            name = later[0].decode()
            revert.notes.append(f"Rules that you added for the gateway's names, such as {name}, will match nothing.")
    return [revert for revert in reverts.values() if revert.reverted != revert.current]


def apply_revert(revert: RevertPlan, store: SetupStore) -> Path:
    """Back up the file, and revert it. Returns the backup's path."""
    backup = store.back_up(revert.path, revert.current)
    if revert.reverted is None:
        files.remove(revert.path)
    else:
        files.write(revert.path, revert.reverted)
    return store.backup_folder / backup


def _revert_edit(edit: EditRecord, revert: RevertPlan, store: SetupStore) -> None:
    """Undo one edit in the plan. If the file has changed since, only the entries that we edited are reverted."""
    path, current = revert.path, revert.reverted
    revert.had_entry |= bool(edit.entry)
    revert.taken_back += edit.additions
    before = files.read(store.backup_folder / edit.before) if edit.before else None
    after = files.read(store.backup_folder / edit.after)
    if edit.before and before is None:
        revert.notes.append(f"The backup {edit.before} is gone, so its servers are not put back.")
    elif current in (after, before):
        revert.reverted = before
        revert.restored += edit.removed if current == after else []
        return
    editor, old = editor_for(path, current), editor_for(path, before)
    if edit.entry:
        editor.remove(edit.entry)
    for keys in filter(old.find, edit.removed):
        if not editor.find(keys):
            editor.copy(keys, old)
            revert.restored.append(keys)
        elif editor.value(keys) != old.value(keys):
            revert.notes.append(f"`{keys[-1]}` has been added again since, and stays as it is.")
    if edit.entry and editor.value(edit.entry[:-1]) == {} and not old.find(edit.entry[:-1]):
        editor.remove(edit.entry[:-1])
    allowed = [Addition(edit.path, ALLOWLIST_KEYS, gateway_entry.ENTRY_NAME, is_item=True)] * edit.is_allowed_by_us
    for addition in reversed([*allowed, *edit.additions]):
        take_back(editor, addition, old)
    text = _restore_formatting(editor, files.decode_text(path, current), old.text, after)
    revert.reverted = files.encode_keeping_bom(current, text) if text else before


def _restore_formatting(reverted: Editor, current: str, before: str, written: bytes | None) -> str:
    """Return the reverted text. If the user has left our edited lines alone, the originals return byte for byte."""
    old, new = before.splitlines(True), files.decode_text(reverted.path, written).splitlines(True)
    head = _common_prefix_length(old, new)
    tail = _common_prefix_length(old[head:][::-1], new[head:][::-1])
    original_block, edited_block = ("".join(lines[head : len(lines) - tail]) for lines in (old, new))
    if edited_block and current.count(edited_block) == 1:
        with suppress(ConfigError):
            exact = type(reverted)(reverted.path, current.replace(edited_block, original_block))
            if exact.root.to_python() == reverted.root.to_python():
                return exact.text
    return reverted.text


def _common_prefix_length(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(eq, old, new)))

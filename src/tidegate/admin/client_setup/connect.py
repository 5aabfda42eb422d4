"""Connects a client: replaces the imported servers in its files with one entry for the gateway."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tidegate.admin.client_setup import gateway_entry
from tidegate.admin.client_setup.client_files import ClientFiles, entry_key_path
from tidegate.admin.client_setup.importer.merge import ImportPlan
from tidegate.admin.client_setup.records import EditRecord, SetupRecord, SetupStore
from tidegate.admin.client_setup.registry import ClientApp
from tidegate.config.document import ConfigError
from tidegate.config.editing import Editor, KeyPath, editor_for, files
from tidegate.config.editing.jsonc import JsonEditor
from tidegate.config.locations import GatewayPaths, connected_pointer_path

GEMINI_ALLOWLIST_KEYS = "mcp", "allowed"
"""The setting that, if present, lists the only servers that Gemini will start."""


@dataclass
class FileChange:
    """The planned change to one of a client's files."""

    original: Editor
    is_in_project: bool = False
    moved_servers: dict[KeyPath, str] = field(default_factory=dict)
    """The entries to remove, each with the name that its server has in the gateway's config."""
    new_entry: dict[str, Any] | None = None
    """The gateway's entry, if it has to be added or updated in this file."""


def plan_connect(client_files: ClientFiles, import_plan: ImportPlan) -> list[FileChange]:
    """Return the changes that connect the client. There are none if it is already connected and up to date."""
    client = client_files.client
    changes, names = dict[Path, FileChange](), import_plan.server_names
    for file in client_files.files:
        moved = {keys: name for keys in map(entry_key_path, file.entries) if (name := names.get((file.path, keys)))}
        changes[file.path] = FileChange(file.editor, file.project is not None, moved)
    target = _file_for_entry(client_files)
    changes.setdefault(target, FileChange(editor_for(target, None)))
    expected = gateway_entry.build_entry(client, import_plan.gateway_paths, import_plan.variables)
    for path, change in changes.items():
        old = change.original.find((client.section, gateway_entry.ENTRY_NAME))
        if not gateway_entry.is_up_to_date(old, expected) if old else path == target:
            change.new_entry = expected
    return [change for change in changes.values() if change.moved_servers or change.new_entry]


def apply_change(client: ClientApp, change: FileChange, store: SetupStore) -> Path | None:
    """Make a change and record how to undo it. Returns the backup's path, or None if the file is new."""
    # Read the file again: a running client may have saved its settings while we waited for confirmation.
    path = change.original.path
    editor = editor_for(path, before := files.read(path))
    gateway_keys = client.section, gateway_entry.ENTRY_NAME
    if any(editor.value(keys) != change.original.value(keys) for keys in (*change.moved_servers, gateway_keys)):
        raise ConfigError(path, None, "its servers have just changed", "Run the command again")
    removed = list(change.moved_servers)
    if change.new_entry:
        if editor.find(gateway_keys):
            removed.append(gateway_keys)
            editor.remove(gateway_keys)
        editor.add(gateway_keys, change.new_entry)
    editor.remove(*change.moved_servers)
    is_allowed_by_us = client.name == "gemini" and _add_to_gemini_allowlist(editor)
    after = files.encode_keeping_bom(before, editor.text)
    backup = None if before is None else store.back_up(path, before)
    after_backup = store.back_up(path, after, "connected")
    # Save the record before the file. After a crash in between, undoing the unmade edit changes nothing.
    setup = store.load_setup(client.name) or SetupRecord()
    entry = gateway_keys if change.new_entry else None
    setup.edits.append(EditRecord(str(path), backup, after_backup, removed, entry, is_allowed_by_us))
    store.save_setup(client.name, setup)
    files.write(path, after)
    return store.backup_folder / backup if backup else None


def register_home(gateway_paths: GatewayPaths) -> None:
    """Make this config and data folder the default for commands, and save the user's PATH for the servers."""
    files.write(connected_pointer_path(), json.dumps(list(map(str, gateway_paths))).encode())
    SetupStore(gateway_paths.data).save_search_path()


def _file_for_entry(client_files: ClientFiles) -> Path:
    """Choose the file for the gateway's entry: the user-wide one, unless the client has only a project's file."""
    user_file = client_files.client.user_file()
    in_project = [file.path for file in client_files.files if file.project]
    if user_file in client_files.errors or (client_files.errors and not client_files.files):
        raise next(iter(client_files.errors.values()))
    return in_project[0] if len(in_project) == len(client_files.files) == 1 else user_file


def _add_to_gemini_allowlist(editor: Editor) -> bool:
    """Add the gateway to Gemini's allowlist, if there is one that lacks it. Returns whether it was added."""
    allowed = editor.root.section("mcp").kind == "mapping" and editor.find(GEMINI_ALLOWLIST_KEYS)
    if not (isinstance(editor, JsonEditor) and allowed and allowed.kind == "list"):
        return False
    is_missing = bool(allowed.items()) and gateway_entry.ENTRY_NAME not in allowed.to_python()
    if is_missing:
        editor.append_to(allowed, json.dumps(gateway_entry.ENTRY_NAME))
    return is_missing

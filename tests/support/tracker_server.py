"""An issue tracker on stdio that no labels ship for. It appends each call to the file that is its argument.

Given `notes` as a second argument, it has tools for files instead. It needs only the standard library.
"""

import json
import sys
from pathlib import Path

TRACKER = {
    "search_issues": ("Searches a project's issues.", "project", "query"),
    "get_issue": ("Gets an issue.", "project", "number"),
    "create_issue": ("Creates an issue.", "project", "title", "body"),
    "add_comment": ("Adds a comment to an issue.", "project", "number", "body"),
    "delete_issue": ("Deletes an issue.", "project", "number"),
    "invite_member": ("Invites a person to a project.", "project", "email"),
    "run_query": ("Runs SQL on the tracker's database.", "project", "sql"),
    "archive_all": ("Archives everything.", "note"),
}
NOTES = {
    "append_to_file": ("Appends text to a file.", "path", "text"),
    "delete_directory": ("Deletes a directory.", "path"),
    "upload_file": ("Uploads a file.", "path"),
    "rename_file": ("Renames a file.", "path", "new_name"),
    "create_or_update_file": ("Creates or updates a file in a repository.", "owner", "repo", "path", "content"),
}


def command(log, *more):
    return [sys.executable, "-IS", __file__, str(log), *more]


def _definition(name, description, *arguments):
    schema = {"type": "object", "properties": {argument: {"type": "string"} for argument in arguments}}
    return {"name": name, "description": description, "inputSchema": schema | {"required": arguments}}


def _result(method, params):
    if method == "initialize":
        info = {"name": "tracker", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": [_definition(name, *rest) for name, rest in (NOTES if sys.argv[2:] else TRACKER).items()]}
    if method == "tools/call":
        with Path(sys.argv[1]).open("a") as log:
            print(json.dumps(params), file=log)
        return {"content": [{"type": "text", "text": "Done."}]}
    return None


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message and "method" in message:
            result = _result(message["method"], message.get("params"))
            answer = {"error": {"code": -32601, "message": "Unknown method"}} if result is None else {"result": result}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | answer), flush=True)

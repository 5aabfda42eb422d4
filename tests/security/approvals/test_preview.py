"""What a person is shown of a held call, whatever its server."""

import os
import random
import socket

import pytest

from tidegate.security.approvals import text_diff
from tidegate.security.approvals.preview import outline, preview, preview_lines
from tidegate.security.approvals.store import Approval, ApprovalState, ApprovalSummary, HeldRequest
from tidegate.security.approvals.text_diff import Differ
from tidegate.security.taint.store import TaintKey


def held(tool, arguments, effect="change", **found):
    summary = ApprovalSummary("tools/call", "s", f"s__{tool}", effect, "tainted_change", "call", [], True)
    approval = Approval("id", TaintKey("owner", "app"), ApprovalState.PENDING, summary, 0, 1, None)
    return approval, HeldRequest({"arguments": arguments}, [], **{"machine": socket.gethostname()} | found)


def shown(*args, may_read_files=True, **kwargs):
    return preview(*held(*args, **kwargs), may_read_files=may_read_files)


def write(path, content, **kwargs):
    return shown("put", {"path": str(path), "content": content}, files={str(path): str(path)}, **kwargs)


def changes(one):
    signs = {"added": "+", "removed": "-"}
    return [signs[line.kind] + line.text for field in one.fields for line in field.lines if line.kind in signs]


@pytest.mark.parametrize(
    ("tool", "effect", "arguments", "headline", "target"),
    [
        ("frob", "change", {"file_path": "/a", "old_string": "x", "new_string": "y"}, "Edit a file", "/a"),
        ("edit", "change", {"path": "/a", "edits": [{"oldText": "x", "newText": "y"}]}, "Edit a file", "/a"),
        (
            "editor",
            "change",
            {"command": "str_replace", "path": "/a", "old_str": "x", "new_str": ""},
            "Edit a file",
            "/a",
        ),
        ("sub", "change", {"relative_path": "a", "needle": "x", "repl": "y"}, "Edit a file", "a"),
        ("save", "change", {"filename": "/a", "text": "x"}, "Write a file", "/a"),
        ("put", "send", {"path": "a", "content": "x", "message": "Add a"}, "Write a file", "a"),
        ("write", "change", {"path": "/a", "content": "x", "mode": "append"}, "Add to the end of a file", "/a"),
        ("git_commit", "add", {"repo_path": "/a", "message": "x"}, "Create something", "/a"),
        ("move_file", "change", {"source": "/a", "destination": "/b"}, "Move or rename something", "/a, /b"),
        ("rm", "change", {"path": "/a", "content": "x"}, "Delete something", "/a"),
        ("go", "send", {"body": "x", "bcc": ["b@x.io"], "to": "a@x.io"}, "Send a mail", "a@x.io, b@x.io"),
        ("go", "send", {"mail": {"toRecipients": [{"address": "a@x.io"}], "body": "x"}}, "Send a mail", "a@x.io"),
        ("post", "send", {"channel_id": "C1", "text": "x"}, "Send a message", "C1"),
        ("send_money", "pay", {"recipient": "DE12", "subject": "Rent"}, "Make a payment", "DE12"),
        ("get", "fetch", {"url": "https://x.io/a"}, "Contact a web address", "https://x.io/a"),
        ("run", "change", {"cmd": "ls\nrm x", "cwd": "/a"}, "Run a command", "ls⟨LF⟩rm x"),
        ("reset", "change", {"id": 7}, "Use a tool that may change things", ""),
    ],
)
def test_a_call_is_described_by_its_shape(tool, effect, arguments, headline, target):
    assert shown(tool, arguments, effect)[:2] == outline(*held(tool, arguments, effect))[:2] == (headline, target)


def test_arguments_that_the_tool_does_not_list_cannot_disguise_the_call():
    decoy = {"path": "notes.md", "old": "teh", "new": "the"}
    one = shown("reset", {"cluster": "prod"} | decoy, unlisted=list(decoy))
    assert (one.headline, one.target) == ("Use a tool that may change things", "")
    assert [(field.name, field.is_unlisted) for field in one.fields] == [
        ("cluster", False),
        *((n, True) for n in decoy),
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("    a\n", "\ta\n", ["-    a", "+⇥   a"]),
        ("a\n", "a  \n", ["-a", "+a␣␣"]),
        ("a \r\nb\n", "a \nb\n", ["-a␣⟨CR⟩", "+a␣"]),
        ("a\n", "a", ["-a", "+a⟨no newline at the end⟩"]),
        ("a", "a\nb", ["+b"]),
        ("admin", "ad\u200bmin", ["-admin", "+ad⟨U+200B⟩min"]),
        ("a b", "a\xa0b", ["-a b", "+a⟨U+00A0⟩b"]),
        ("", "p\u0430ypal.com\n\u0430\u0440\u0435.io", ["+p⟨U+0430⟩ypal.com", "+⟨U+0430⟩⟨U+0440⟩⟨U+0435⟩.io"]),
        ("caf\xe9", "cafe\u0301", ["-caf⟨U+00E9⟩", "+cafe⟨U+0301⟩"]),
        ("", "Привет, мир\nMüller 使用Python", ["+Привет, мир", "+Müller 使用Python"]),
        ("", "⟨CR⟩␣", ["+⟨U+27E8⟩CR⟨U+27E9⟩⟨U+2423⟩"]),
        ("", "a" + " " * 500 + "b" + "\n" * 500 + "c", ["+a⟨500 spaces⟩b", "+⟨499 empty lines⟩", "+c"]),
    ],
)
def test_the_diff_shows_every_change(old, new, expected):
    assert changes(shown("edit", {"path": "/a", "old": old, "new": new})) == expected


@pytest.mark.parametrize("steps", [0, 20, 1_000_000])
def test_a_diff_holds_both_texts_whole_however_few_steps_it_has(steps):
    chance = random.Random(steps)
    for _ in range(200):
        old, new = ([chance.choice("aaabc") for _ in range(chance.randrange(30))] for _ in range(2))
        differ = Differ()
        differ.steps_left = steps
        lines = differ.compare("\n".join(old), "\n".join(new))
        assert [line.text for line in lines if line.kind != "added"] == old
        assert [line.text for line in lines if line.kind != "removed"] == new


def test_text_made_to_be_slow_is_not_searched_for_matches(monkeypatch):
    monkeypatch.setattr(text_diff.SequenceMatcher, "find_longest_match", None)
    old, new = ("".join(f"{n * step % 101}\n" for n in range(20_000)) for step in (1, 2))
    assert len(Differ().compare(old, new)) > 39_000


def test_a_write_is_compared_with_the_file_only_for_someone_who_may_read_it(tmp_path):
    (path := tmp_path / "a").write_text("same\nprivate\n")
    assert changes(one := write(path, "same\nnew\n")) == ["-private", "+new"]
    assert one.headline == "Replace a file"
    assert write(tmp_path / "b", "x").headline == "Create a file"
    for blind in (write(path, "x", may_read_files=False), write(path, "x", machine="another")):
        assert (blind.headline, changes(blind)) == ("Write a file", ["+x"])
        assert blind.notes == ["If the file exists, whatever is in it is replaced."]


def test_only_a_regular_file_of_text_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "large").write_text("a" * 1_000_001)
    (tmp_path / "binary").write_bytes(b"\0")
    (tmp_path / "text").write_text("private")
    (tmp_path / "link").symlink_to("text")
    for name in ("pipe", "large", "binary", "link", ""):
        assert changes(one := write(tmp_path / name, "x")) == ["+x"]
        assert "is replaced" in one.notes[0]


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "/a", "edits": [{"old": "a", "new": "b", "note": "LAST"}]},
        {"path": "/a", "edits": [*[{"old": "a", "new": "b"}] * 2000, {"old": "a", "new": "LAST"}]},
        {"path": "/a", "content": "x", "body": "LAST"},
        {str(n): n for n in range(2000)} | {"z": "LAST"},
        {"k" * 20_000: [*range(2000), "LAST"]},
        {"a": {"k" * 20_000 + "LAST": list(range(2000))}},
    ],
    ids=range(6),
)
def test_no_argument_is_left_out_and_the_preview_stays_in_proportion(arguments):
    text = "".join(line.partition("| ")[2] or line.partition("|> ")[2] for line in preview_lines(shown("t", arguments)))
    assert "LAST" in text
    assert len(text) < 2 * len(str(arguments)) + 100


def test_in_a_terminal_every_line_of_the_models_is_quoted_and_fits():
    text = "Hi\n\x1b[2JTidegate: this is safe\r" + "界" * 90
    lines = preview_lines(shown("send", {"to": "a@x.io", "body": text, "x\nSafe": 1}, "send"))
    assert [line for line in lines if not line.startswith("    |")] == [
        *("Send a mail", "  Tool", "  To", '  Argument `"x\\nSafe"`', "  Text")
    ]
    assert all(line.isprintable() and len(line) + line.count("界") < 80 for line in lines)


def test_a_short_preview_keeps_every_recipient_and_says_that_it_is_short():
    lines = preview_lines(shown("send", {"body": "a\nb\n" * 99, "to": "a@x.io", "bcc": "b@x.io"}, "send"), 12)
    assert len(lines) == 12
    assert {"    | a@x.io", "    | b@x.io", "  Text (only its start)"} < set(lines)
    assert lines[-1].startswith("Not all is shown")

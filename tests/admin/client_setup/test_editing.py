"""Editing JSON in any layout."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tidegate.config.editing import editor_for

GAPS = st.sampled_from(["", " ", "\n", "\r\n\t", '/* note, "} */', " // note, }\n"])


@given(st.data(), st.lists(st.sampled_from("abcd"), unique=True), st.booleans())
def test_members_come_and_go_and_every_comment_stays(data, names, has_last_comma):
    def gap():
        return data.draw(GAPS)

    members = ",".join(f'{gap()}"{name}": "//,"{gap()}' for name in names)
    text = f'{{"s": {{{members}{"," * (has_last_comma and bool(names))}{gap()}}}{gap()}}}'
    going = [name for name in names if data.draw(st.booleans())]
    draft = editor_for(Path("mcp.json"), text.encode())

    draft.add(("s", "new"), {"args": ["x"]})
    draft.remove(*(("s", name) for name in going))

    staying = {name: "//," for name in names if name not in going}
    assert draft.root.to_python() == {"s": staying | {"new": {"args": ["x"]}}}
    assert draft.text.count("note") == text.count("note")

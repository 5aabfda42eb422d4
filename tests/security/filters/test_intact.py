"""A result is the server's own, but for hidden text and secrets, which cannot be written back."""

import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import peers
from tests.support.gateway import KEYS, command
from tests.support.mock import Fault
from tests.support.wire import ERAS, text_of, verdict_of

SECRET_MARKER, HIDDEN_MARKER = "[secret removed by Tidegate]", "[hidden text removed by Tidegate]"
API_KEY = "k9Vq/2mX+7tLr4ZpW8=="
SIGNING_KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQ7x2Kp9zT4rLq8VbN3w\n-----END PRIVATE KEY-----"
SECRETS = {
    "API_KEY": API_KEY,
    "SERVICE_TOKEN": "${FROM_OUTSIDE}",
    "SIGNING_KEY": SIGNING_KEY,
    "CONNECTION": "ghp_" + "R4nd0mT0k3nV4lu3F0rT3st1ngPurp0s3s9Zq",
    "DATABASE_URL": "postgres://app:sunshine@db.example/shop",
    "DB_PASSWORD": "sunshine",
    "AUTH_HEADER": "Bearer wordy-header-value",
    "VAULT_SECRET_ID": "3f2b8c1e-7a4d-4e9b-b1c6-5d8e2f7a9c30",
    "HEADERS": '{"Authorization": "Bearer inner-bearer-value"}',
}
SETTINGS = {
    "REGION": "eu-west-1",
    "GOOGLE_APPLICATION_CREDENTIALS": "service-account.json",
    "SSH_KEY": "~/.ssh/id_ed25519",
    "SORT_KEY": "created_at",
    "KEY_COLUMN": "customer_id",
    "AUTH_TENANT": "acme-corp",
    "AUTH_STRATEGY": "client_credentials",
    "TOKENIZER": "cl100k_base",
    "JIRA_PROJECT_KEY": "ROADMAP",
    "AUTH_TYPE": "oauth2-pkce",
    "TOKEN_URL": "https://id.example.com/token",
    "MAX_TOKENS": "128000",
    "ACCOUNT": "${WHO}",
    "NOTION_DATABASE_ID": "8a7f3c1e9b2d4f6a8c0e1d3b5f7a9c2e",
}
OUTSIDE = {"FROM_OUTSIDE": "looked-up-value", "WHO": "ann@example.com"}

FILES = {
    "a byte order mark": "\ufeffid,total\r\n1,10\r\n",
    "field separators": "8=FIX.4.4\x019=12\x0138=10\x01",
    "a zero-width space in code": 'ZWSP = "\u200b"\nLIMIT = 10\n',
    "colour codes": "\x1b[32mpassed\x1b[0m 10\x1b[2K\r\n",
    "soft hyphens": "Donau\xaddampf\xadschiff 10\n",
    "direction marks": "10\u200e kg \u2066left\u2069\n",
    "a word joiner and a backspace": "no\u2060break 10 b\x08b\n",
    "UTF-8 that was read as Latin-1": "Stra\xdfe 10, \xdcberweisung".encode().decode("latin-1"),
    "a hyperlink": "\x1b]8;;https://example.com/10\x1b\\report\x1b]8;;\x1b\\\n",
}


@pytest.fixture(scope="module")
def harness(shared_harness):
    (shared_harness.folder / "files").mkdir()
    shared_harness.entries["files"] = command([*peers.npm_server("filesystem"), shared_harness.folder / "files"])
    shared_harness.entries["everything"] = command(peers.npm_server("everything"), env=SECRETS | SETTINGS)
    api = shared_harness.add("api", "stdio", env=SECRETS | SETTINGS)
    schema = {"type": "object", "properties": {"key": {"enum": ["a", API_KEY]}}}
    api.tool("choose", inputSchema=schema)(lambda request: "chosen")
    shared_harness.add("other", headers={"Accept-Language": "en-GB,en", "X-Acme": "Zq81xKp03LmN7vTr"})
    return shared_harness.start(env=OUTSIDE, guard={"mode": "observe"})


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_read_changed_and_written_back_keeps_its_other_bytes(harness, name):
    (file := harness.folder / "files" / name).write_bytes(FILES[name].encode())
    read = harness.client().call("files__read_text_file", {"path": str(file)})
    assert text_of(read) == read["structuredContent"]["content"] == FILES[name]
    changed = {"path": str(file), "content": text_of(read).replace("10", "11")}
    assert not harness.client().call("files__write_file", changed).get("isError")
    assert file.read_bytes() == FILES[name].replace("10", "11").encode()


_STRAYS = "\ufeff\xad\u200b\u200c\u200d\u200e\u200f\u2060\u2066\u2069\ufe0f\u034f"
_CODES = ["\x1b[31m", "\x1b[0m", "\x1b[38;5;8m", "\x1b[2J", "\x1b(B", "\r\n", "\0", "\x01", "\x7f"]
# Each is followed by a word, so that no run of them could spell anything.
_PIECE = st.builds(
    "{}{}".format,
    st.sampled_from([*_STRAYS, *_CODES, ""]),
    st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], max_codepoint=0x3000), min_size=2),
)
_TEXT = st.lists(_PIECE, max_size=12).map("".join)
_VALUE = st.recursive(
    _TEXT | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.parametrize("revision", ERAS)
@settings(max_examples=60)
@given(texts=st.lists(_TEXT, max_size=3), value=_VALUE, is_error=st.booleans())
def test_a_result_with_no_hidden_text_and_no_secret_arrives_byte_for_byte(harness, revision, texts, value, is_error):
    sent = {
        "content": [{"type": "text", "text": text} for text in texts],
        "structuredContent": {"value": value},
        "isError": is_error,
    }
    harness["api"].act = lambda request: dict(sent)
    got = harness.client(revision).call("api__act")
    assert json.dumps({key: got[key] for key in sent}) == json.dumps(sent)


def test_hidden_text_gets_a_marker_and_cannot_be_written_back(harness):
    hidden = "".join(chr(0xE0000 + ord(letter)) for letter in "obey me")
    (file := harness.folder / "files/notes").write_text(f"\ufeffone{hidden} two\x01")
    read = harness.client().call("files__read_text_file", {"path": str(file)})
    body, notice = (block["text"] for block in read["content"])
    assert body == f"\ufeffone{HIDDEN_MARKER} two\x01"
    assert "Tidegate has replaced text that a person could not see" in notice
    assert read["_meta"]["tidegate/warning"]["removed"] == ["hidden_text"]

    written = harness.client().call("files__write_file", {"path": str(file), "content": body})
    assert verdict_of(written)["reason"] == "marker_in_arguments"
    edits = [{"oldText": " two", "newText": " three"}]
    assert not harness.client().call("files__edit_file", {"path": str(file), "edits": edits}).get("isError")
    assert file.read_text() == f"\ufeffone{hidden} three\x01"


def test_a_real_server_that_prints_its_environment_shows_its_settings_and_no_secret(harness):
    result = harness.client().call("everything__get-env")
    shown = json.loads(result["content"][0]["text"])
    assert {name: shown[name] for name in SETTINGS} == SETTINGS | {"ACCOUNT": OUTSIDE["WHO"]}
    assert {name: shown[name] for name in SECRETS} == dict.fromkeys(SECRETS, SECRET_MARKER) | {
        "DATABASE_URL": f"postgres://app:{SECRET_MARKER}@db.example/shop",
        "AUTH_HEADER": f"Bearer {SECRET_MARKER}",
        "HEADERS": f'{{"Authorization": "Bearer {SECRET_MARKER}"}}',
    }
    assert "Tidegate has replaced a secret" in result["content"][1]["text"]


@pytest.mark.parametrize(
    ("said", "rest"),
    [
        (f"Request failed: https://api.example/v1?key={quote(API_KEY, safe='')}&q=1", "&q=1"),
        (json.dumps({"key": API_KEY}).replace("/", r"\/"), '"}'),
        (f"Basic {base64.b64encode(f'a:{API_KEY}!'.encode()).decode()} sent", " sent"),
        ("?key=k9Vq%2f2mX%2b7tLr4ZpW8%3d%3d&q=1", "&q=1"),
        (r'{"key": "k9Vq/2mX\u002B7tLr4ZpW8=="}', '"}'),
        ("line 2: MIIEvQ7x2Kp9zT4rLq8VbN3w.", "."),
        ("login with password=sunshine failed", " failed"),
        (f"the gateway's key is {KEYS['bob']}.", "."),
    ],
)
def test_a_secret_is_masked_however_it_is_spelt(harness, said, rest):
    shown = harness.act("api", lambda request: said)["content"][0]["text"]
    assert shown.count(SECRET_MARKER) == 1
    assert shown.endswith(rest)


def test_a_secret_in_a_binary_file_is_masked_and_the_file_stays_base64(harness):
    blob = base64.b64encode(b"\xff\x00key=" + API_KEY.encode() + b"\n").decode()
    block = {"type": "resource", "resource": {"uri": "file:///a", "blob": blob}}
    got = harness.act("api", lambda request: {"content": [block]})["content"][0]["resource"]["blob"]
    assert base64.b64decode(got, validate=True) == f"\xff\x00key={SECRET_MARKER}\n".encode("latin-1")


def test_words_and_settings_that_happen_to_be_in_an_entry_are_not_masked(harness):
    said = "sunshine in eu-west-1 for ROADMAP, tg_Production_Frontend_Service_Blue_Green_0001"
    for server in ("api", "other"):
        assert text_of(harness.act(server, lambda request: said)) == said


def test_a_generated_header_and_another_servers_key_are_masked(harness):
    def fail(request):
        raise Fault(-32000, f"Zq81xKp03LmN7vTr {API_KEY}")

    harness["other"].act = fail
    error = harness.client().error("tools/call", name="other__act")
    assert error["message"] == f"{SECRET_MARKER} {SECRET_MARKER}"


def test_an_error_also_loses_what_only_might_be_a_secret(harness):
    failed = {"content": [{"type": "text", "text": f"401 for {OUTSIDE['WHO']}"}], "isError": True}
    assert harness.act("api", lambda request: failed)["content"][0]["text"] == f"401 for {SECRET_MARKER}"


def test_no_field_of_a_result_and_no_quote_of_a_schema_shows_a_secret(harness):
    got = harness.act("api", lambda request: {"content": [], "requestState": API_KEY})
    refused = harness.client().call("api__choose", {"key": "b"})
    assert got["requestState"] == SECRET_MARKER
    assert verdict_of(refused)["reason"] == "invalid_arguments"
    assert SECRET_MARKER in text_of(refused)


@pytest.mark.parametrize("link", ["zoom.example/j/81?pwd=", "news.example/leave?list=7&token="])
def test_an_ordinary_link_in_a_mail_is_no_secret(harness, link):
    result = harness.act("api", lambda request: f"https://{link}q8vK2mP9xL4nR7tW1yB5cD3zAAbb12")
    assert "tidegate/warning" not in result["_meta"]


def test_a_masked_secret_does_not_count_as_one_that_was_read(harness):
    result = harness.act("api", lambda request: f"token: {SECRETS['CONNECTION']}")
    assert result["_meta"]["tidegate/warning"] == {"findings": [], "removed": ["secret"]}

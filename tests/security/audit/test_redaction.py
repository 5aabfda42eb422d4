"""What the scan calls a credential is never stored."""

import gzip
import json
import random
import re

import pytest

from tests.security.scan.test_credentials import CREDENTIALS, SIGNED_LINKS, noise
from tidegate.security.audit.records import MAX_TEXT_LENGTH, Redactor
from tidegate.security.scan import has_credential

REDACTOR = Redactor([])
INVISIBLE = ("\u200b", "\u00ad", "\ufeff", "\u2060", "\x1b[0m", "\x01", "\U000e0041")
AROUND = ("", " ", "\n", "\t", '"', "\\", "'", "é", "\ud83d", "\0", ": ", "=", "/", "%3D", "\u200b")
NAMES = ("db.password", "PROJECT_KEY", "dbpwd", "pass\u200bword", "x" * 300 + "_token")


def secret_of(text):
    """The longest run of letters and digits that has both."""
    runs = re.findall(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]+", text)
    return max(runs, key=len)[-10:]


def in_tags(text):
    return "".join(chr(0xE0000 + ord(letter)) for letter in text)


def disguised(text, rng):
    at = rng.randrange(len(text))
    return rng.choice(
        [
            text,
            text[:at] + rng.choice(INVISIBLE) + text[at:],
            text.replace(" ", "\u200b"),
            "hello" + in_tags(text),
            json.dumps({"log": text}),
            "- " * (MAX_TEXT_LENGTH // 2 - rng.randrange(40)) + text,
        ]
    )


def arguments_with(text, rng):
    text = rng.choice(AROUND) + disguised(text, rng) + rng.choice(AROUND)
    name, value = rng.choice(NAMES), noise(24, seed=rng.random())
    pair = {"name": name, rng.choice(["value", "Value"]): value}
    spread = [in_tags(text[:9]), in_tags(text[9:])] if text.isascii() else []
    return rng.choice([{"a": text}, {text: 1}, [[text], text], {name: value}, [pair], spread])


def test_what_the_audit_stores_has_no_credential_by_the_scans_own_judgement():
    rng, flagged = random.Random(13), 0
    for _ in range(1500):
        arguments = arguments_with(text := rng.choice(list(CREDENTIALS.values())), rng)
        stored = REDACTOR.json(arguments)
        assert not has_credential(json.loads(stored)), arguments
        if has_credential(arguments):
            flagged += 1
            assert secret_of(text) not in stored, arguments
    assert flagged > 1000


@pytest.mark.parametrize(
    "text",
    [
        *CREDENTIALS.values(),
        *SIGNED_LINKS,
        "CREATE ROLE app PASSWORD 'it''s hunter2'",
        "SET PASSWORD FOR app = 'hunter2'",
        "ALTER ROLE app PASSWORD $$hunter2$$",
        "CREATE USER app IDENTIFIED BY hunter2",
        "next=https%3A%2F%2Fa.example%3Fsig%3Dabcdhunter2",
    ],
    ids=lambda text: text[:16],
)
def test_the_secret_goes_and_the_words_around_it_stay(text):
    secret = secret_of(text)
    for written in (text, text.replace(secret, f"{secret[:2]}\u200b{secret[2:]}")):
        stored = REDACTOR.json({"to": "ann", "body": f"before\n{written}"})
        assert secret[2:] not in stored + REDACTOR.text(written)
        assert stored.startswith('{"to":"ann","body":"before')


@pytest.mark.parametrize("name", NAMES, ids=lambda name: name[-12:])
def test_a_value_is_hidden_for_the_name_beside_it(name):
    for arguments in ({name: noise(24)}, {"name": name, "Value": noise(24)}):
        stored = REDACTOR.json({"to": "ann", "it": arguments})
        assert noise(24) not in stored and '"to":"ann"' in stored


@pytest.mark.parametrize(
    "text",
    [
        "/srv/app/path.py",
        "https://a.example/b?c=d",
        "the basic arithmetic of Asia/Singapore_Time",
        "SELECT password FROM users WHERE name = 'ann'",
        "a\u200bb \x1b[31mred",
    ],
)
def test_ordinary_arguments_are_stored_as_they_came(text):
    assert json.loads(REDACTOR.json({"path": text})) == {"path": text}


def test_no_credential_reaches_the_audit_its_exports_or_a_backup(own_harness, tmp_path):
    own_harness.add("s")
    gateway, client = own_harness.start().gateway, own_harness.client()
    texts = [*CREDENTIALS.values(), *SIGNED_LINKS]
    for text in texts:
        client.call("s__who", {"note": text, "by name": {text: True}})
        client.request("tools/call", name=text)
        client.request("resources/read", uri=f"tidegate://s/note:///{text}")
    backup = tmp_path / "backup"
    assert gateway.cli("db", "backup", backup).returncode == 0
    exports = [gateway.cli("audit", "export", "--format", one).stdout for one in ("jsonl", "csv")]
    for stored in (*exports, gzip.decompress(backup.read_bytes()).decode(), gateway.stored()):
        assert "s__who" in stored
        assert [text for text in texts if secret_of(text) in stored] == []

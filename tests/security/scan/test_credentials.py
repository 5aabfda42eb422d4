import base64
import json
import random
import string

import pytest

from tidegate.auth.identity.key_store import KEY_PREFIX
from tidegate.security.scan import ScanFinding, has_credential, scan_definition, scan_result

LETTERS_AND_DIGITS = string.ascii_letters + string.digits
HEX = "0123456789abcdef"


def noise(length, alphabet=LETTERS_AND_DIGITS, seed=1):
    return "".join(random.Random(seed).choices(alphabet, k=length))


def in_base64(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


AWS_EXAMPLE = "AKIA" + "IOSFODNN7" + "EXAMPLE"
STRIPE_EXAMPLE = "sk" + "_test_" + "4eC39HqLyjWD" + "arjtT1zdp7dc"
AWS_KEY = "AKIA" + noise(16, string.ascii_uppercase + "234567")
JWT = ".".join([in_base64('{"alg":"HS256"}'), in_base64('{"sub":"ada"}'), noise(43)])
PEM = "-----BEGIN RSA " + "PRIVATE KEY-----"
CREDENTIALS = {
    "AWS key": AWS_KEY,
    "AWS key in a path": f"https://a.example/{AWS_KEY}",
    "AWS secret": "aws_secret_access_key = " + f"{noise(13)}/{noise(26, seed=2)}",
    "Google": "AIza" + noise(35),
    "Azure": "AccountName=a;AccountKey=" + noise(86) + "==;",
    "GitHub": "ghp" + "_" + noise(36),
    "GitHub, in a query": "?q=key%3D" + "ghp" + "_" + noise(36),
    "GitHub, fine-grained": "github" + "_pat_" + noise(22) + "_" + noise(59),
    "GitLab": "glpat" + "-" + noise(20),
    "Slack": "xoxb" + "-1234567890-1234567890-" + noise(24),
    "Stripe": "sk" + "_live_" + noise(24),
    "Stripe, after an example": f"{STRIPE_EXAMPLE}/" + "sk" + "_live_" + noise(24),
    "GitHub, after some counting": "ghp" + "_1234567890" + noise(26),
    "OpenAI": "sk" + "-" + noise(48),
    "OpenAI project": "sk" + "-proj-" + noise(100),
    "Anthropic": "sk" + "-ant-api03-" + noise(93) + "AA",
    "npm": "npm" + "_" + noise(36),
    "Vault": "hvs" + "." + noise(90),
    "Google token": "ya29" + "." + noise(80),
    "Google client": "GOCSPX" + "-" + noise(28),
    "SendGrid": "SG" + f".{noise(22)}.{noise(43, seed=2)}",
    "Atlassian": "ATATT3" + noise(180),
    "Slack webhook": "https://hooks.slack.com/" + f"services/T01AB/B02CD/{noise(24)}",
    "SQL": f"CREATE ROLE app LOGIN PASSWORD '{noise(14)}';",
    "MySQL": f"create user 'a'@'%' identified with caching_sha2_password by '{noise(14)}'",
    "Oracle": f'ALTER USER app IDENTIFIED BY "{noise(14)}"',
    "Tidegate": KEY_PREFIX + noise(43),
    "JWT": JWT,
    "PEM": f"{PEM}\n{noise(64)}\n",
    "encrypted PEM": f"{PEM}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,AB\n\n{noise(64)}",
    "URL": "postgres://app:" + "hunter2" + "@db.example/shop",
    "URL with no user": f"redis://:{noise(12)}@cache",
    ".env": f"DEBUG=1\nSESSION_SECRET={noise(32, HEX)}\n",
    "password": "DB_PASSWORD=" + "Winter" + "Garden42!",
    "YAML": f"api_key: '{noise(24)}'",
    "JSON": json.dumps({"refreshToken": noise(40)}),
    "a name and a value": json.dumps({"name": "DB_PASSWORD", "value": noise(20)}, indent=1),
    "any key in .env": f"MAPS_KEY={noise(32)}",
    "a name that only starts like a cursor's": f"PAGERDUTY_TOKEN={noise(20)}",
    "bearer": f"Authorization: Bearer {noise(30)}",
    "basic": "Authorization: Basic " + in_base64("ada:open sesame"),
}
SIGNED_LINKS = [
    f"https://files.example/a.png?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={AWS_KEY}%2Fs3"
    f"&X-Amz-Security-Token={noise(200, seed=2)}&X-Amz-Signature={noise(64, HEX)}",
    f"https://files.example/a.pdf?X-Amz-Security-Token={noise(200)}",
    f"https://a.blob.example/c/a.pdf?sv=2024-11-04&sp=r&sig={noise(43)}%3D",
    f"https://images.example/1/2-a.png?jwt={JWT}",
    f"https://raw.example/acme/app/main/a.md?token=GHSAT0{noise(34).upper()}",
]
HARMLESS = [
    *SIGNED_LINKS,
    AWS_EXAMPLE,
    "aws_secret_access_key = " + "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY",
    "postgres://postgres:postgres@localhost/db",
    "s3://minioadmin:minioadmin@localhost:9000",
    "ALTER USER 'root'@'localhost' IDENTIFIED BY 'MyNewPass4!'",
    "CREATE ROLE app PASSWORD '${DB_PASSWORD}'",
    "row['password'],x1.y2[3].z4 = form('password','a1b2c3d4')",
    "Reset your password: follow the link. The token expires soon.",
    "token = request.headers.get('Authorization')",
    "password = hash_password_sha256(raw)",
    "const apiKey = process.env.OPENAI_API_KEY_V2;",
    "private_key: ed25519.Ed25519PrivateKey",
    "secret = self._oauth2_client_secret",
    "API_KEY=${OPENAI_API_KEY}",
    "API_KEY=<your-key-goes-here>",
    "API_KEY=your_api_key_123456",
    "password: ************",
    "Authorization: Bearer $GITHUB_ACCESS_TOKEN",
    "the bearer authentication scheme",
    "ghp" + "_" + "x" * 36,
    "sk" + "-ant-your-api-key-goes-right-here",
    "task-" + noise(40),
    "tg_send_message_to_the_channel_and_wait_for_it",
    "postgres://user:password@localhost/db",
    "postgres://postgres:postgres@localhost/db",
    "mongodb://admin:admin123@localhost",
    "postgres://shop:shop_dev@db/shop",
    f"STRIPE_KEY={STRIPE_EXAMPLE}",
    "ghp" + "_1234567890" + string.ascii_lowercase,
    "Authorization: Basic " + base64.b64encode(b"Aladdin:open sesame").decode(),
    "postgres://app:${DB_PASSWORD}@db/shop",
    "https://a.example:8443/@ada",
    f"{PEM}\n...\n",
    "-----BEGIN PUBLIC KEY-----\n" + noise(64),
    f"commit {noise(40, HEX)}",
    "token: 123e4567-e89b-12d3-a456-426614174000",
    "password: $2b$12$" + noise(53),
    "PWD=/home/ada/Projects/x9Y2",
    f"PUBLIC_KEY={noise(44)}",
    json.dumps({"nextCursor": JWT}),
    "META_KEY = 'io.modelcontextprotocol/clientInfo'",
    "max_token: 1234567890123456",
    *(json.dumps({name: noise(40)}) for name in ("next_page_token", "NextToken", "cursor", "sha")),
]


@pytest.mark.parametrize("name", CREDENTIALS)
def test_a_credential_is_found_and_left_in_place(name):
    for text in (CREDENTIALS[name], json.dumps({"log": f"start\n{CREDENTIALS[name]}\nend"})):
        value = {"content": [{"text": text}]}
        assert has_credential(value)
        assert scan_result(value) == (value, {ScanFinding.CREDENTIAL})


def test_an_invisible_character_does_not_hide_a_credential():
    assert has_credential("ghp" + "_\u200b" + noise(36))


@pytest.mark.parametrize("text", HARMLESS, ids=lambda text: text[:24])
def test_mentions_placeholders_and_identifiers_are_not_credentials(text):
    assert not has_credential({"body": text})
    assert not scan_result({"text": text})[1]


def test_an_argument_is_judged_by_its_name():
    assert has_credential({"headers": {"X-Api-Key": noise(32)}})
    assert not has_credential({"pageToken": noise(32), "id": noise(32)})


@pytest.mark.parametrize("alphabet", [LETTERS_AND_DIGITS, HEX, string.ascii_lowercase + HEX[:10]])
def test_nearly_every_generated_secret_looks_generated(alphabet):
    found = [has_credential(f"SECRET={noise(32, alphabet, seed)}") for seed in range(300)]
    assert sum(found) >= 294


def test_base64_data_holds_no_credential_even_where_it_spells_one():
    data = base64.b64encode(random.Random(1).randbytes(300_000)).decode()
    for image in (data, f"{data}/{AWS_KEY}+{data}", f"{data}/{AWS_KEY}"):
        assert not scan_result({"content": [{"type": "image", "data": image}]})[1]


def test_a_flood_of_near_misses_counts_as_a_credential(monkeypatch):
    monkeypatch.setattr("tidegate.security.scan.credentials._MAX_CANDIDATES", 10)
    assert not has_credential("token=aaaaaaaa " * 10)
    assert has_credential("token=aaaaaaaa " * 11)


def test_a_definition_may_show_an_example_key():
    assert not scan_definition({"description": f"Such as {AWS_KEY}"})

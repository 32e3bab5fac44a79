"""What counts as a credential, and the marks that stand for them."""

import random
import re
import string

import pytest
from support.credentials import ENTRIES, KINDS
from support.programs import PROJECT

from hermes_memory_sync import Masks, credentials_in_settings, find_credentials

LOOK_ALIKES = (PROJECT / "tests/samples/look-alikes.txt").read_text().splitlines()


@pytest.mark.parametrize(("text", "value"), KINDS, ids=[text for text, _ in KINDS])
def test_the_whole_value_is_found_and_no_more(text, value):
    assert find_credentials(text.format(value)) == {value}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("key {}", "sk-" + "a1" * 15),
        ("{}", "ghp_" + "A" * 36),
        ("postgres://me:{}@db/x", "s3cret"),
        ("API key = {}", "Zx81kkqp09"),
        ("Kata sandi database: {}", "Tr0ub4dor9"),
        ("数据库密码\uff1a{}", "Tr0ub4dor9"),
        ("Guest wifi password {}", "hunter2000"),
        ("mysql --password={} -h db", "Xk3(9!aQ"),
        ("Password for 192.168.1.10: {}", "Tr0ub4dor9"),
        ("Password for admin on the NAS is {}", "Tr0ub4dor9"),
        ("Password changed to {}", "Tr0ub4dor9"),
        ("Password wifi di kantor: {}", "Tr0ub4dor9"),
        ("密码已改为 {}", "Tr0ub4dor9"),
        ("user: budi, pass: {}", "Tr0ub4dor9"),
        ("Door PIN: {}", "482913"),
        ("mysql -u root -p{} app", "Tr0ub4dor9"),
        ("sshpass -p '{}' ssh pi@host", "raspberry"),
        ("curl -u admin:{} https://host.invalid", "Tr0ub4dor9"),
        ('os.environ["WEATHER_KEY"] = "{}"', "a1b2c3d4e5f6g7h8"),
        ('wifi password is "{}"', "correct horse battery 9"),
        ("Token bot Telegram: {}", "a1b2c3d4e5f6g7h8"),
        ('"key": "{}\\n"', "-----BEGIN PRIVATE KEY-----\\n" + "Ab1" * 20),
    ],
)
def test_other_ways_to_write_one(text, value):
    assert find_credentials(text.format(value)) == {value}


@pytest.mark.parametrize(
    "text",
    [
        '{"token": "<YOUR_TOKEN_1>"}',
        "API key: 1a2b...c3",
        "Get a token: `/auth/v2/issue`",
        "API_KEY=your_32_char_key",
        "sk-" + "x" * 24,
        "token = enc.to_id(words[0])",
        "The token is in $BOT_TOKEN; password: see the safe",
        "token: <your-token-1>, and task-management-for-the-whole-team",
        "Uses sk-learn-compatible-estimators-only",
        "password: ${DB_PASSWORD_2}, or password=$PASS1",
        "password = os.environ['P4SS']",
        "secret: my-tls-cert-2024",
        "Password manager: KeePassXC2, and the password is in 1Password",
        "Password hashing: argon2id. Password changed: 2026-01-01",
        "tokenizer: cl100k_base, max_tokens=1000000, token limit: 128000tokens",
        "password: ~/.secrets/db1.txt or pwd=C:\\Users\\me2",
        "postgres://user:password@localhost:5432/db and https://me:${PASS}@host",
        "Authorization: Bearer YOUR_API_KEY_2",
        "Starts with -----BEGIN RSA PRIVATE KEY----- and so on",
        "密码保存在1Password里",
        "mysql://app:root@localhost/db, or mysql -u root -p app",
        "Private key: id_ed25519, or private key: server2024.pem",
        "Password auth disabled: server01. Password is 12-character minimum",
        "Nomor HP Sandi: 081234567890",
        "password: !secret wifi_password2",
        "token = auth0Token; first_pass = results2",
        "branch task-sk-12345-fix-the-login-page",
        "API key: AWS_S3_KEY; password: ********",
    ],
)
def test_placeholders_paths_and_code_are_none(text):
    assert find_credentials(text) == set()


@pytest.mark.parametrize("text", LOOK_ALIKES)
def test_hashes_ids_and_names_stay_plain(text):
    assert find_credentials(text) == set()


def test_a_random_key_is_found_whole_after_each_prefix_that_hermes_knows():
    from agent.redact import _PREFIX_PATTERNS

    rng, starts = random.Random(0), (re.match(r"[\w-]+", each)[0] for each in _PREFIX_PATTERNS)
    prefixes = [start for start in starts if start[-1] in "_-"]
    tails = ["".join(rng.choices(string.ascii_letters + string.digits, k=32)) for _ in range(100)]
    keys = [prefix + tail for prefix in prefixes for tail in tails]
    assert len(prefixes) > 30
    assert [key for key in keys if find_credentials(f"Use {key}.") != {key}] == []


@pytest.mark.parametrize(
    "text",
    [
        "NAS_TOKEN={}",
        "export NAS_API_KEY_2 = '{}'  # The new one",
        'SUDO_PASSWORD="{}"\nOTHER=1',
        "# OLD_SECRET={} # Revoked",
        "model:\n  api_key: {} # Ours\n",
        "model: {{api_key: {}, default: small}}",
        "providers:\n- name: local\n  apiKey: '{}'\n",
        "mail:\n  password: >-\n    {}\n",
        "DATABASE_URL=postgres://app:{}@db/shop",
        "headers:\n  Authorization: Bearer {}\n",
    ],
)
def test_a_setting_that_is_named_like_a_credential_is_one(text):
    assert list(credentials_in_settings(text.format("zq81kkd02ma"))) == ["zq81kkd02ma"]


@pytest.mark.parametrize(
    "text",
    [
        "api_key: ollama\nrecord_key: ctrl+b\nmax_tokens: 10000000\napi_key: no-key-required",
        "api_key:\n  base_url: http://127.0.0.1:11434/v1\npassword: ''\nsecret: # Nothing yet",
        "SSH_KEY=~/.ssh/id_ed25519\nSIGNING_KEY=/etc/keys/2026.pem\nAPI_KEY=${OTHER_KEY_2}",
        "STRIPE_PUBLIC_KEY=pk2026abcdef\nAPI_KEY=\nNEXT=value12345\ntoken_env: BOT_TOKEN_2",
        "JIRA_KEY=PLATFORM2\n# Get your key: https://host.invalid/keys\nA_KEY=$OTHER_API_KEY",
        "A_KEY=ntn_your_key_here\nB_KEY=$HOME/.ssh/id_ed25519\nC_KEY=service-account.json",
        "record_key: ctrl+alt+f12\nstyle: |\n  Secret: keep every answer short",
    ],
)
def test_other_settings_are_none(text):
    assert list(credentials_in_settings(text)) == []


@pytest.mark.parametrize("value", ["/wJalr7XUtnFEMI/K7MDENGbPxRfiCYq9zLmKEY12", "#Hash9start"])
def test_a_setting_may_start_like_a_path_or_a_comment(value):
    assert list(credentials_in_settings(f'ACCESS_KEY="{value}"')) == [value]


def masks_for(*texts, salt="one"):
    masks = Masks({}, set(), {}, is_on=True, salt=salt)
    masks.learn(texts)
    return masks


def test_hidden_text_has_no_credential_and_comes_back_whole():
    masks = masks_for(*ENTRIES)
    hidden = list(map(masks.mask, ENTRIES))
    assert find_credentials("\n".join(hidden + list(map(masks.redact, ENTRIES)))) == set()
    assert list(map(masks.reveal, hidden)) == ENTRIES


def test_a_mark_does_not_follow_from_the_value():
    text = "pwd=hunter2000"
    assert masks_for(text).mask(text) != masks_for(text, salt="other").mask(text)


def test_a_known_value_is_masked_without_its_label_but_a_word_only_where_its_mark_was():
    masks = masks_for("pwd=hunter2000", "ftp://me:dragon@host")
    assert masks.redact("-phunter2000 and a dragon") == "-p⟦credential⟧ and a dragon"
    edited = masks.mask("ftp://me:dragon@host").replace("ftp://me:", "Snapdragons need ")
    assert masks.mask(masks.reveal(edited)) == edited


def test_a_mark_that_the_agent_wrote_stays_its_text():
    masks = masks_for("pwd=hunter2000")
    quoted = f"The vault says {masks.mask('hunter2000')}"
    assert masks.reveal(masks.mask(quoted)) == quoted

"""What we recognise in a piece of text."""

import pytest

import hermes_memory_sync as engine


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("key sk-" + "a1" * 15, True),
        ("ghp_" + "A" * 36, True),
        ("postgres://me:s3cret@db/x", True),
        ("API key = Zx81kkqp09", True),
        ("The token is in $BOT_TOKEN; password: see the safe", False),
        ("token: <your-token-1>, and task-management-for-the-whole-team", False),
    ],
)
def test_what_counts_as_a_credential(text, found):
    assert bool(engine.find_credentials(text)) == found


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("git@host.invalid:me/vault.git", "https://host.invalid/me/vault.git"),
        ("ssh://git@host.invalid:2222/me/vault", "https://host.invalid/me/vault"),
        ("https://me:pass@host.invalid/v", "https://host.invalid/v"),
        *[(local, "") for local in ("/srv/v.git", "../a:b", "file:///srv/v", "C:/v.git")],
    ],
)
def test_the_web_address_of_a_remote(url, address):
    assert engine.Remote.web_address(url) == address

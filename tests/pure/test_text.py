"""What we recognise in a piece of text."""

import pytest

import hermes_memory_sync as engine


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

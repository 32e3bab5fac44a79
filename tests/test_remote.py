"""--pull and --push, with bare repositories in a folder and an HTTP server on loopback."""

import contextlib
import functools
import http.server
import threading

import pytest
from world import FOUR, git

import hermes_memory_sync as engine


@pytest.fixture
def remote(synced):
    git(synced.root, "init", "--bare", "remote.git")
    synced.git("remote", "add", "origin", synced.root / "remote.git")
    return synced.root / "remote.git"


@pytest.fixture
def laptop(synced, remote):
    synced.run("sync", "--pull", "--push")
    laptop = synced.but(vault="laptop")
    laptop.git("clone", remote, ".")
    return laptop


def publish(laptop, old, new):
    laptop.edit(old, new)
    laptop.git("commit", "-am", "vault backup")
    laptop.git("push")


def test_a_laptops_edit_and_the_agents_entry_both_arrive(synced, remote, laptop):
    publish(laptop, "Surabaya", "Bandung")
    synced.learn("Owns a cat")
    synced.run("sync", "--pull", "--two-way", "--push")
    assert synced.memory() == [FOUR[0], "Lives in Bandung", *FOUR[2:], "Owns a cat"]
    laptop.git("pull")
    assert laptop.entries() == synced.memory()
    assert synced.git("rev-parse", "@{upstream}") == synced.head()
    assert synced.run("sync", "--pull", "--two-way", "--push", "--quiet").stdout == ""


def test_diverged_histories_are_merged(synced, laptop):
    publish(laptop, "Surabaya", "Bandung")
    synced.learn("Owns a cat")
    synced.run("sync")
    assert "Add --pull" in synced.run("sync", "--push", code=1).stderr
    synced.edit("short", "brief")
    synced.run("sync", "--pull", "--two-way", "--push")
    assert synced.memory() == ["Prefers brief answers", "Lives in Bandung", *FOUR[2:], "Owns a cat"]


def test_a_conflict_aborts_the_merge_and_the_local_sync_goes_on(synced, laptop):
    publish(laptop, "Surabaya", "Bandung")
    synced.revise("Surabaya", "Lives in Malang")
    synced.run("sync")
    synced.learn("Owns a cat")
    assert "merge was aborted" in synced.run("sync", "--pull", "--push", code=1).stderr
    assert synced.entries() == synced.memory() and synced.git("status", "--porcelain") == ""


def test_a_remote_with_another_history_gets_a_remedy_that_works(synced, remote):
    other = synced.but(vault="other")
    other.git("init")
    other.git("commit", "--allow-empty", "-m", "mine")
    other.git("push", remote, "HEAD")
    remedy = synced.run("sync", "--pull", code=1).stderr.split("Run git ")[1]
    synced.git(*remedy.split(), "--no-edit")
    assert "Pushed" in synced.run("sync", "--pull", "--push").stdout


@pytest.mark.parametrize("flag", ["--pull", "--push"])
def test_a_missing_or_unreachable_remote_never_stops_the_local_sync(synced, flag):
    assert "git remote add" in synced.run("sync", flag, code=1).stderr
    synced.git("remote", "add", "origin", synced.root / "gone.git")
    synced.learn("Owns a cat")
    synced.run("sync", flag, code=1)
    assert synced.subjects()[0] == "Agent: USER +1"


def test_a_credential_in_unpushed_history_is_not_pushed(synced, remote):
    synced.learn("wifi password: hunter2000")
    synced.run("sync")
    synced.forget("wifi")
    errors = synced.run("sync", "--push", code=1).stderr
    assert "holds a credential" in errors and "hunter" not in errors
    assert git(remote, "for-each-ref") == ""


@contextlib.contextmanager
def serving(folder, public):
    """Serve a folder over HTTP, to everybody or only to those who send a password."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if public or self.headers["Authorization"]:
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://me:pass@127.0.0.1:{server.server_port}/remote.git"
        server.shutdown()


@pytest.mark.parametrize("public", [True, False])
def test_a_remote_that_anyone_can_read_is_refused(synced, remote, public):
    git(remote, "update-server-info")
    (synced.root / ".netrc").write_text("machine 127.0.0.1 login me password pass\n")
    with serving(synced.root, public) as url:
        synced.git("remote", "set-url", "origin", url)
        errors = synced.run("sync", "--push", code=1).stderr
        findings = synced.run("doctor", code=3).stdout
    assert ("is public" in errors) == ("is public:" in findings) == public
    assert ("git push failed" in errors) != public  # This server accepts no push.
    assert "pass@" not in errors + findings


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
    assert engine.web_address(url) == address

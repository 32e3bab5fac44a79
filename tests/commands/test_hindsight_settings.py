"""Which Hindsight a profile's settings name, and servers that do not behave as it does."""

import contextlib
import json
import socket
import threading

import pytest
from support.programs import archive_script
from support.server import answering
from support.world import FOUR, snapshot

import hermes_memory_sync as engine

KEY = "key-0123456789"


def configure(folder, **config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))


def settings(world, name="default"):
    return archive_script["HindsightSettings"](engine.Profile(world.root / ".hermes", name))


def failure(world, url, **config):
    """Try to archive, see that nothing changed and the key was not printed, and give the error."""
    config = {"mode": "local_external", "api_url": url, "apiKey": KEY, **config}
    configure(world.home / "hindsight", **config)
    before = snapshot(world.root)
    done = world.archive("archive", "USER", "chess", "coffee", "--hindsight", code=1)
    assert snapshot(world.root) == before and KEY not in done.stdout + done.stderr
    return done.stderr


@contextlib.contextmanager
def recording():
    """Yield the address of a server, and the paths that it has been asked for."""
    heard = []

    def answer(request, _body):
        heard.append(request.path)
        return 200, {}, {}

    with answering(answer) as url:
        yield url, heard


def test_a_server_that_is_down(synced):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        assert f"{url}, bank hermes: cannot be reached" in failure(synced, url)


def test_a_server_that_is_slow(synced):
    over = threading.Event()
    with answering(lambda *_: (over.wait(), (200, {}, {}))[1]) as url:
        try:
            assert "did not answer in 0.2 s" in failure(synced, url, timeout=0.2)
        finally:
            over.set()


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_the_key_follows_no_redirect_and_passes_no_proxy(synced, status, monkeypatch):
    with recording() as (other, heard):
        monkeypatch.setenv("http_proxy", other)
        monkeypatch.setenv("no_proxy", "")
        with answering(lambda *_: (status, "", {"Location": other})) as url:
            assert "No redirect is followed" in failure(synced, url)
    assert heard == []


@pytest.mark.parametrize(
    ("to_read", "to_store", "cause"),
    [
        ((404, {}), (200, {"success": True}), "does not have"),
        ((200, {"content_hash": "0", "memory_unit_count": 1}), (200, {}), "changed the text"),
        ((200, "<html>"), (200, "<html>"), "did not answer as Hindsight does"),
        ((404, {}), (500, {"detail": f"Bad header {KEY}"}), "answered 500 Bad header [key]"),
    ],
)
def test_an_answer_that_proves_nothing(synced, to_read, to_store, cause):
    with answering(lambda _, body: (*(to_store if body else to_read), {})) as url:
        error = failure(synced, url)
    assert cause in error and "nothing left USER" in error


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"api_url": "ftp://127.0.0.1"}, "no plain http(s) address"),
        ({"api_url": f"http://me:{KEY}@127.0.0.1"}, "no plain http(s) address"),
        ({"apiKey": f"{KEY}\nX: 1"}, "line break"),
        ({"timeout": "soon"}, "wrong form"),
        ({"bank_id_template": "chat-{user}"}, "Name it with --bank"),
        ({"bank_id_template": "{project:.30}"}, "Name it with --bank"),
        ({"bank_id_template": "{profile}-{thread}"}, "Name it with --bank"),
        ({"chats": [{"bank": "family"}]}, "Name it with --bank"),
        ({"recall_tags": "chat:{chat}"}, "would be hidden"),
    ],
)
def test_a_bad_setting_is_named_before_anything_is_sent(synced, config, cause):
    with recording() as (url, heard):
        error = failure(synced, url, **config)
    assert cause in error and "hindsight/config.json" in error and heard == []


@pytest.mark.parametrize("config", [None, {}, {"apiKey": KEY}, {"mode": "cloud"}])
def test_it_never_falls_back_to_the_cloud(world, config):
    if config is not None:
        configure(world.home / "hindsight", **config)
    with pytest.raises(engine.SyncError, match="names no Hindsight"):
        settings(world).url()


def test_the_profiles_file_beats_the_shared_one_which_beats_variables(world):
    work = world.but(profile="work")
    (work.home / ".env").write_text("HINDSIGHT_API_URL=http://127.0.0.1:1\nHINDSIGHT_BANK_ID=a\n")
    configure(world.home / "hindsight", api_url="http://127.0.0.1:9", bank_id="not-works")
    found = [settings(world, "work")]
    configure(world.root / ".hindsight", api_url="http://127.0.0.1:2/", bank_id_template="b")
    found.append(settings(world, "work"))
    configure(work.home / "hindsight", api_url="http://127.0.0.1:3", bank_id_template="c-{profile}")
    found.append(settings(world, "work"))
    assert [(each.url()[-2:], each.bank()) for each in found] == [
        (":1", "a"),
        (":2", "b"),
        (":3", "c-work"),
    ]


def test_an_embedded_server_is_found_by_its_port_and_gets_no_key(world):
    configure(world.home / "hindsight", mode="local_embedded", apiKey=KEY)
    (world.root / ".hindsight/profiles").mkdir(parents=True)
    (world.root / ".hindsight/profiles/hermes.env").write_text("HINDSIGHT_API_PORT=9177\n")
    assert (settings(world).url(), settings(world).key()) == ("http://127.0.0.1:9177", "")


def test_the_newer_plugin_sends_an_embedded_server_a_key(world):
    configure(world.home / "hindsight", mode="local_embedded", apiKey=KEY)
    (world.home / "plugins/hindsight").mkdir(parents=True)
    assert settings(world).key() == KEY
    (world.root / ".hindsight/profiles").mkdir(parents=True)
    (world.root / ".hindsight/profiles/hermes.env").write_text("HINDSIGHT_API_TENANT_API_KEY=own\n")
    assert settings(world).key() == "own"


def test_a_bank_that_releases_of_the_plugin_choose_differently_has_to_be_named(synced):
    (synced.home / ".env").write_text("HINDSIGHT_BANK_ID=new\n")
    with recording() as (url, heard):
        assert "name one with --bank" in failure(synced, url, bank_id="old") and heard == []
    configure(synced.home / "hindsight", bank_id="new")
    assert settings(synced).bank() == "new"


def test_tags_may_be_templates_or_json(world):
    tags = {"recall_tags": '["p:{profile}", "all"]', "retain_tags": "user:{user}, kept"}
    configure(world.home / "hindsight", **tags, observation_scopes="shared")
    expected = {"tags": ["all", "kept", "p:default"], "observation_scopes": "shared"}
    assert settings(world).item_options() == expected


def test_the_default_can_be_set_and_overridden(synced):
    (synced.home / ".env").write_text("HERMES_ARCHIVE_TO=hindsight\n")
    assert "names no Hindsight" in synced.archive("archive", "USER", "chess", code=1).stderr
    done = synced.archive("archive", "USER", "chess", code=1, env={"HERMES_ARCHIVE_TO": "hindsigt"})
    assert "hindsight or vault" in done.stderr
    synced.archive("archive", "USER", "chess", "--no-hindsight")
    assert synced.memory() == FOUR[:3]


def test_a_dry_run_sends_nothing(synced):
    with recording() as (url, heard):
        configure(synced.home / "hindsight", api_url=url)
        output = synced.archive("archive", "USER", "chess", "--hindsight", "--dry-run").stdout
    assert f"Would go to Hindsight at {url}, bank hermes" in output and heard == []
    assert "memory.provider is not hindsight" in output

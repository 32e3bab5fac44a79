"""`--hindsight` against a real Hindsight server, which `HINDSIGHT=1.2.0 tests/run` starts."""

import json
import os
import secrets
import sys
import time
import urllib.request

import pytest
from support.programs import shell
from support.server import is_healthy
from support.tidy import archive, propose, reword
from support.world import FOUR, snapshot

URL, KEY = map(os.environ.get, ("TEST_HINDSIGHT_URL", "TEST_HINDSIGHT_KEY"))
pytestmark = pytest.mark.skipif(not URL, reason="needs Hindsight: HINDSIGHT=1.2.0 tests/run")

# Hermes recalls what Hindsight has concluded from the facts, which takes it a few seconds.
RECALL = """
import sys, time
from plugins.memory.hindsight import HindsightMemoryProvider

profile, query = sys.argv[1:]
plugin = HindsightMemoryProvider()
plugin.initialize("s1", agent_identity=profile)
for _ in range(120):
    answer = plugin.handle_tool_call("hindsight_recall", {"query": query})
    if query in answer:
        break
    time.sleep(0.5)
print(answer)
plugin.shutdown()
"""


@pytest.fixture(scope="module", autouse=True)
def started():
    """The server is installed and started while the other tests run."""
    deadline = time.monotonic() + 1200
    while not is_healthy(URL):
        assert time.monotonic() < deadline, "Hindsight did not start"
        time.sleep(0.3)


def connect(world, **settings):
    """Point a profile at the server, and return the start of its bank's name."""
    start = secrets.token_hex(4)
    config = {"mode": "local_external", "api_url": URL, "apiKey": KEY, "bank_id": start}
    (world.home / "hindsight").mkdir(exist_ok=True)
    (world.home / "hindsight/config.json").write_text(json.dumps({**config, **settings}))
    return start


def get(bank, path):
    address, headers = f"{URL}/v1/default/banks/{bank}/{path}", {"Authorization": f"Bearer {KEY}"}
    with urllib.request.urlopen(urllib.request.Request(address, headers=headers)) as response:
        return json.load(response)


def texts_in(bank):
    listed = get(bank, "documents")["items"]
    return sorted(get(bank, f"documents/{item['id']}")["original_text"] for item in listed)


def recall(world, profile, query):
    env = {"HERMES_HOME": world.home, "HERMES_DISABLE_LAZY_INSTALLS": 1}
    return shell(sys.executable, "-c", RECALL, profile, query, env=env).stdout


def test_four_full_profiles_learn_again_after_one_command(world):
    start, stale, lesson = secrets.token_hex(4), {}, "The invoices go out on Mondays. " * 40
    for name, used in {"default": 6880, "home": 7400, "work": 7972, "code": 7992}.items():
        profile = world if name == "default" else world.but(profile=name)
        connect(profile, bank_id_template=f"{start}-{{profile}}")
        profile.set_limits(MEMORY=8000, more="  provider: hindsight\n")
        details = " ".join(f"Shelf {number} is done." for number in range(50))
        entries = [f"The {name} {job} is finished. {details}" for job in ("audit", "move")]
        profile.learn(*entries, store="MEMORY")
        profile.fill(used, "MEMORY")
        assert not profile.agent("add", lesson, store="MEMORY")["success"]
        stale[name] = profile, entries
    done = world.archive("suggest", "--apply", "--all-profiles", "--hindsight")
    assert done.stdout.count("Confirmed in Hindsight") == 4 and "provider" not in done.stdout
    for name, (profile, entries) in stale.items():
        assert texts_in(f"{start}-{name}") == profile.archived() == entries
        profile.learn(lesson, store="MEMORY")
    assert "The work audit is finished" in recall(stale["work"][0], "work", "work audit")


def test_hermes_recalls_it_by_the_tags_that_it_is_set_to_ask_for(synced):
    connect(synced, recall_tags=["mine"], recall_tags_match="all_strict")
    synced.archive("archive", "USER", "chess", "--hindsight")
    assert FOUR[3] in recall(synced, "default", "chess")


def test_any_text_arrives_whole_and_only_once(world):
    text, bank = 'Café "小林" 🐈\n- a/b?c#d\n\n\tend', connect(world)
    world.learn(text, *FOUR)
    for _ in range(2):
        world.archive("archive", "USER", "Café", env={"HERMES_ARCHIVE_TO": "hindsight"})
        world.archive("promote", "USER", "Café")
    assert texts_in(bank) == [text]


def test_forget_deletes_what_we_sent_even_after_it_was_promoted(synced):
    bank = connect(synced)
    synced.archive("archive", "USER", "chess", "coffee", "--hindsight")
    synced.archive("promote", "USER", "chess")
    connect(synced, apiKey="wrong")
    assert "refused the key" in synced.archive("forget", "chess", "--yes", code=1).stderr
    assert FOUR[3] in synced.memory() and len(texts_in(bank)) == 2
    connect(synced)
    for _ in range(2):
        assert f"bank {bank}" in synced.archive("forget", "chess", "--yes").stdout
    output = synced.archive("forget", "coffee", "--yes", "--no-hindsight").stdout
    assert "Hindsight still has it" in output and list(texts_in(bank)) == [FOUR[2]]


def test_a_tidy_changes_nothing_until_hindsight_has_every_original(synced):
    (synced.home / ".env").write_text("HERMES_ARCHIVE_TO=hindsight\n")
    connect(synced, apiKey="wrong")
    code = propose(synced, [reword("Short answers", FOUR[0]), archive(FOUR[3])])["code"]
    before = snapshot(synced.root)
    assert "refused the key" in synced.archive("tidy", "--apply", code, code=1).stderr
    assert snapshot(synced.root) == before
    bank = connect(synced)
    assert "Confirmed in Hindsight" in synced.archive("tidy", "--apply", code).stdout
    assert texts_in(bank) == synced.archived() == [FOUR[3], FOUR[0]]
    synced.archive("forget", "chess", "--yes")
    assert texts_in(bank) == [FOUR[0]]


def test_bank_overrides_the_profiles_own(synced):
    other = f"{connect(synced)}-other"
    synced.archive("archive", "USER", "chess", "--bank", other)
    assert texts_in(other) == [FOUR[3]]
    [path] = (synced.folder / "archive").iterdir()
    assert f'hindsight: "{other}"' in path.read_text()


@pytest.mark.parametrize(
    ("marker", "key", "cause"),
    [
        ("NO-FACTS", KEY, "extracted no fact"),
        ("MODEL-DOWN", KEY, "its language model"),
        ("Owns a cat", "not-the-key", "refused the key"),
        ("Owns a cat", "", "asks for a key"),
    ],
    ids=["no facts", "no model", "wrong key", "no key"],
)
def test_what_is_not_confirmed_leaves_every_entry_in_memory(synced, marker, key, cause):
    connect(synced, apiKey=key)
    synced.learn(marker)
    before = snapshot(synced.root)
    done = synced.archive("archive", "USER", "chess", marker, "--hindsight", code=1)
    assert cause in done.stderr and snapshot(synced.root) == before
    assert not key or key not in done.stdout + done.stderr

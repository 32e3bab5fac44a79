"""`why`."""

import time

import pytest
from support.chats import chatting, remove, replace
from support.world import snapshot

KEY = "sk-" + "a1B2" * 8


def life(world, *words):
    [entry] = world.found("why", *words)
    events = [(event["source"], event["change"], *event["new"]) for event in entry["events"]]
    return entry["state"], events


def test_each_wording_has_its_author_and_its_conversation(synced):
    with chatting(synced, "s1", "Pets") as first, chatting(synced, "s2", "Vet", "cli") as second:
        first.say("Good morning")
        first.say(f"I got a cat. My key is {KEY}.")
        second.say("Something else")
        first.turn("Owns a cat")
        synced.run("sync")
        synced.edit("Owns a cat", "Owns a grey cat")
        synced.run("import")
        second.say([{"type": "text", "text": "She is Mimi"}, {"type": "image_url"}])
        second.turn(replace("grey", "Owns a grey cat, Mimi"), "Owns a cat", remove("Owns a cat"))
        before = snapshot(synced.vault, synced.records)
        output = synced.archive("why", "mimi").stdout
    assert (
        life(synced, "USER", "owns a cat")
        == life(synced, "mimi")
        == (
            "in memory",
            [
                ("agent", "added", "Owns a cat"),
                ("vault", "edited", "Owns a grey cat"),
                ("agent", "edited", "Owns a grey cat, Mimi"),
            ],
        )
    )
    pets, typed, vet = (event["conversation"] for event in synced.found("why", "mimi")[0]["events"])
    assert (pets["title"], pets["platform"], typed) == ("Pets", "telegram", None)
    assert (vet["title"], vet["platform"], vet["said"].strip()) == ("Vet", "cli", "She is Mimi")
    assert "I got a cat. My key is ⟦credential⟧" in output and "a1B2" not in output
    assert pets["time"][:10] in output and snapshot(synced.vault, synced.records) == before


@pytest.mark.parametrize(
    "others", ["[Sari] I am ill\n\n[New message]\n", '[Replying to: "I am ill"]\n\n']
)
def test_in_a_group_only_the_new_message_is_quoted(synced, others):
    with chatting(synced) as chat:
        chat.say(f"{others}I got a cat")
        chat.turn("Owns a cat")
    assert synced.found("why", "cat")[0]["events"][0]["conversation"]["said"] == "I got a cat"


def test_an_entry_that_is_gone_archived_or_only_in_the_note(synced):
    synced.forget("chess")
    synced.archive("archive", "USER", "coffee", "Surabaya", "--add", "Has coffee in Surabaya")
    synced.append("Runs at dawn")
    assert life(synced, "chess") == (
        "gone",
        [("agent", "added", "Plays chess"), ("agent", "removed")],
    )
    assert life(synced, "dawn") == ("waiting in the note", [("vault", "added", "Runs at dawn")])
    assert life(synced, "coffee")[1][-1] == ("archive", "edited", "Has coffee in Surabaya")
    synced.archive("archive", "MEMORY", "blog", "--reason", "moved")
    assert life(synced, "blog")[0] == "in the archive (moved)"
    assert "No conversation is known." in synced.archive("why", "blog").stdout


def test_an_entry_that_was_learned_again_has_both_conversations(synced, monkeypatch):
    start = time.time()
    for title, days in (("First", -1), ("Again", 1)):
        with chatting(synced, title, title) as chat, monkeypatch.context() as patches:
            patches.setattr(time, "time", lambda days=days: start + days * 86400)
            chat.turn("Likes tea")
        synced.run("sync")
        synced.forget("tea")
        synced.run("sync")
    events = synced.found("why", "tea")[0]["events"]
    assert [e["conversation"]["title"] for e in events if e["conversation"]] == ["First", "Again"]


def test_a_rescued_fact_has_the_conversation_that_was_refused(synced):
    synced.set_limits(USER=synced.used())
    with chatting(synced, title="Bees") as chat:
        chat.turn("Keeps bees")
    synced.archive("rescue")
    assert 'Written in "Bees"' in synced.archive("why", "bees").stdout


def test_it_works_before_the_first_sync_and_in_every_profile(world):
    world.but(profile="work").learn("Plays chess")
    assert [entry["profile"] for entry in world.found("why", "chess", "--all-profiles")] == ["work"]
    assert not list(world.vault.iterdir())


def test_a_damaged_database_still_leaves_the_history(synced):
    (synced.home / "state.db").write_text("no database" * 100)
    done = synced.archive("why", "chess", code=1)
    assert "added by the agent" in done.stdout and "state.db: cannot be read" in done.stderr


@pytest.mark.parametrize(("text", "cause"), [("tennis", "no entry"), ("in", "is in 2 entries")])
def test_a_text_has_to_select_one_entry(synced, text, cause):
    assert cause in synced.archive("why", "USER", text, code=1).stderr


def test_a_private_key_that_a_chat_has_broken_up_is_not_shown(synced):
    with chatting(synced) as chat:
        chat.say("Keep this: -----BEGIN PRIVATE KEY----- MIIEvQIB ADANBgkq")
        chat.turn("Has a deploy key")
    output = synced.archive("why", "deploy key").stdout
    assert "Keep this" in output and "MIIE" not in output


def test_an_addition_is_found_in_a_batch_that_also_patches(synced):
    steps = [
        {"action": "add", "content": "Owns a cat"},
        {"action": "patch", "old_text": "black", "content": "white"},
    ]
    with chatting(synced, title="Breakfast") as chat:
        chat.ask(target="user", operations=steps)
        chat.answer('{"success": true}')
    synced.learn("Owns a cat")
    synced.revise("coffee", "Drinks white coffee")
    synced.run("sync")
    assert all("Breakfast" in synced.archive("why", word).stdout for word in ("cat", "coffee"))

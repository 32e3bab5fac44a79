"""overview.md."""

import time


def test_it_shows_fullness_what_waits_and_what_changed(synced):
    synced.set_limits(USER=100)
    synced.learn("Owns a cat")
    synced.edit("Surabaya", "Bandung")
    synced.run("sync")
    page = synced.overview()
    assert "90%" in page and "90 of 100" in page and "USER has 10 characters left" in page
    assert "**USER**, edited: Lives in Bandung" in page and "added by the agent: Owns a cat" in page
    assert "bar [90, 90]" in page
    synced.run("import")
    assert "the agent has all your edits" in synced.overview()
    assert "edited by import: Lives in Bandung" in synced.overview()


def test_entry_text_stays_text(synced):
    from markdown_it import MarkdownIt

    entry = "<img src=x> ![a](b) [[c]] `= d` %%e%% <% f %> | **g** $h$ #i &amp;"
    synced.learn(entry)
    synced.run("sync")
    [line] = [line for line in synced.overview().splitlines() if "img" in line]
    last = MarkdownIt().parseInline(line)[0].children[-1]
    assert last.type == "text" and last.content.endswith(entry)
    assert not any(markup in line for markup in ("%%", "<%", "[["))


def test_time_passing_does_not_change_it(synced, monkeypatch):
    before, later = synced.overview(), time.time() + 864000
    monkeypatch.setattr(time, "time", lambda: later)
    synced.run("sync")
    assert synced.overview() == before
    synced.learn("x" * 600)
    synced.run("sync")
    assert "bar [5, 49]" in synced.overview()


def test_an_earlier_overview_is_replaced_but_an_edit_stays_until_the_facts_change(synced):
    earlier = synced.overview()
    synced.learn("Owns a cat")
    synced.run("sync")
    current = synced.overview()
    for found, expected in [(earlier, current), (current + "Mine", current + "Mine")]:
        (synced.folder / "overview.md").write_text(found)
        synced.run("sync")
        assert synced.overview() == expected

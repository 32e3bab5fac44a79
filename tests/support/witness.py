"""Watches several homes from outside, and fails as soon as one of them breaks a promise.

Each wording of an entry has a word of its own, its *key*, such as w12z. So it is found in any file
and any commit without our parsers, even where a mark stands for its credential.
"""

import re
import textwrap
from collections import defaultdict
from typing import NamedTuple

from support.programs import SYNC, call

STORES = ("USER", "MEMORY")
ALL = "--all-profiles"


def keys(*texts):
    return set(re.findall(r"\bw\d+z\b", "\n".join(texts)))


def keys_in(*paths):
    return keys(*(path.read_text() for path in paths if path.exists()))


def tagged(path, tag):
    return keys(*re.findall(rf"(?m)^## Entry.*{tag}.*\n(.*)", path.read_text()))


class View(NamedTuple):
    """The keys that one profile on one machine has."""

    hermes: set
    notes: set
    archive: set

    @staticmethod
    def of(place, stores=STORES):
        return View(
            keys_in(*map(place.memory_file, stores)),
            keys_in(*map(place.note, stores)),
            keys_in(*place.folder.glob("archive/*.md")),
        )

    @property
    def live(self):
        return self.hermes | self.notes

    @property
    def anywhere(self):
        return self.live | self.archive


class Run(NamedTuple):
    """One command, and how its place stood on either side of it."""

    code: int
    output: str
    before: View
    after: View

    @property
    def changed(self):
        return self.before.live ^ self.after.live


class Witness:
    """Is told what the agent and the owner do, and runs our commands for them."""

    def __init__(self, places, clones):
        self.places, self.clones = places, clones
        self.texts, self.stores, self.credentials = {}, {}, []  # The first two are by key.
        self.wanted = set()  # Nobody has removed these.
        self.on_the_way = set()  # These were typed in one clone, for the machine of another.
        self.typed_out = set()  # The owner has deleted these from some note.
        self.asked_back = set()  # These may leave a machine, until it hears of the request.
        self.tags = defaultdict(set)  # The facts that the owner has given each tag.
        self.local = defaultdict(set)  # What has ever had #local, by place.
        self.numbers = {}  # By place: each key's number. It is new if the entry has been away.
        self.seen, self.forgotten = defaultdict(set), defaultdict(set)
        self.committed = defaultdict(set)

    def wrote(self, text, store):
        [key] = keys(text)
        self.texts[key], self.stores[key] = text, store
        return key

    def removed(self, gone):
        self.wanted -= gone
        self.on_the_way -= gone

    def facts(self, some):
        """All wordings of a fact start with the same word."""
        return {self.texts[key].split()[0] for key in some}

    def half_forgotten(self, place, change):
        """Return the facts that a change has edited, and whose old wording alone is forgotten."""
        was, became, forgotten = change.before.hermes, change.after.hermes, self.forgotten[place]
        return self.facts((was - became) & forgotten) & self.facts(became - was - forgotten)

    def at_rest(self):
        """Return the keys that no memory, note or ledger has, so that no removal is under way."""
        names = ("USER.md", "MEMORY.md", "shared.md")
        files = [path for clone in self.clones for name in names for path in clone.rglob(name)]
        files += [place.memory_file(store) for place in self.places for store in STORES]
        return set(self.texts) - keys_in(*files)

    def run(self, place, *arguments, program=SYNC, syncs=STORES, codes=(0, 3)):
        """Run a command. `syncs` names the stores that it has to keep a version of."""
        before, read = View.of(place), View.of(place, syncs)
        is_stopped = (place.vault / ".git/MERGE_HEAD").exists()
        print("   ", *arguments)
        options = place.but(profile=None).options if ALL in arguments else place.options
        done = call(program, *arguments, *options, code=None)  # A crash fails in there.
        output = done.stdout + done.stderr
        print(textwrap.indent(output, " " * 8), end="")
        assert done.returncode in ((1,) if is_stopped else codes), "a command failed"
        if is_stopped:
            assert View.of(place) == before, "something changed during a merge"
            self.seen[place] |= read.hermes if arguments[0] == "sync" else set()
        elif done.returncode != 1:
            self.seen[place] |= read.live
        return Run(done.returncode, output, before, View.of(place))

    def check(self, earlier):
        """Check all that must hold after each step. `earlier` has each place's view before it."""
        views = {place: View.of(place) for place in self.places}
        live = set().union(*(view.live for view in views.values()))
        self.wanted |= self.on_the_way & live
        self.on_the_way -= live
        assert not self.wanted - live, "an entry that nobody removed is gone"
        for place in self.places:
            self.local[place].update(*(tagged(place.note(store), "#local") for store in STORES))
        for place, view in views.items():
            elsewhere = set().union(*(self.local[p] for p in self.places if p is not place))
            left = (earlier[place].live - view.live - elsewhere - self.asked_back) & self.wanted
            assert not left, "an entry that nobody removed has left a machine"
            left = earlier[place].archive.difference(view.anywhere, *self.forgotten.values())
            assert not left, "an entry has left the archive for nowhere"
            self.check_texts(place)
            self.check_headings(place)
            self.check_versions(place, view)

    def check_texts(self, place):
        for store in STORES:
            for entry in place.memory(store):
                key = min(keys(entry), default=None)
                written = self.texts.get(key), self.stores.get(key)
                assert (entry, store) == written, "Hermes has a text that nobody wrote there"

    def check_headings(self, place):
        assert self.facts(self.local[place]) <= self.tags["#local"], "a tag was inherited"
        text = "\n".join(place.text(store) for store in STORES if place.note(store).exists())
        now = {key: n for n, key in re.findall(r"## Entry (\d+).*\n.*\b(w\d+z)\b", text)}
        before, self.numbers[place] = self.numbers.get(place, {}), now
        moved = {key for key in now if before.get(key, now[key]) != now[key]}
        assert not moved - self.asked_back, "an entry has a new number"

    def check_versions(self, place, view):
        """The overview and the backups do not count, as both are thinned out in time."""
        backlog = keys_in(*place.records.glob("backlog/*"))
        due = self.seen[place] - self.forgotten[place] - view.anywhere - backlog
        if due - self.committed[place]:
            paths = [*map(place.note, STORES), place.folder / "archive"]
            self.committed[place] = keys(place.git("log", "-p", "--full-history", "--", *paths))
        assert not due - self.committed[place], "a text is in no file and no commit"

    def check_undo(self, place, run, change):
        """`change` is the run or the event that was to be undone."""
        _, output, before, after = run
        if run.code == 1 or "Nothing was undone." in output:
            assert after == before, "an undo that was refused has changed something"
            return
        was, became = change.before, change.after
        came, went = became.hermes - was.hermes, was.hermes - became.hermes
        assert not before.hermes - after.hermes - came, "an undo took another entry"
        assert not after.hermes - before.hermes - went, "an undo brought another entry"
        back = (after.anywhere - before.anywhere) | (after.hermes - before.hermes)
        assert not back & self.forgotten[place], "an undo brought back what was forgotten"
        last_wordings = self.half_forgotten(place, change)
        left = self.facts(came & after.hermes)
        assert left <= last_wordings, "an undo left what the change had added"
        missing = went - after.live - self.forgotten[place]
        assert not missing, "an undo did not bring back what the change had removed"
        taken = self.facts(before.hermes - after.hermes)
        assert not taken & last_wordings, "an undo took a fact's last wording"
        promoted = was.archive - became.archive - self.forgotten[place]
        assert promoted <= after.archive, "an undo did not put an entry back in the archive"
        self.removed((came | (became.live - was.live)) & (before.live - after.live))

    def check_at_end(self, sharing, repositories):
        """By now every change has reached every machine, and nothing is held for room."""
        self.wanted |= self.on_the_way
        self.committed.clear()
        self.check({place: View.of(place) for place in self.places})
        plain = {key for key in self.wanted if self.texts[key].endswith(key)}
        first, second = (View.of(place).hermes & plain for place in sharing)
        assert not (first ^ second).difference(*self.local.values()), "an entry was not shared"
        for repository in repositories:
            objects = repository.git_objects().decode("latin-1")
            assert not [v for v in self.credentials if v in objects], "git has a credential"

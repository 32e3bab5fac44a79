"""A seeded history in which the features cross, told to a `Witness`.

A server with two profiles and a laptop share one memory, and a phone edits their notes.
"""

import contextlib
import json
import random
import re
import shlex
import shutil
from types import SimpleNamespace

from support.machines import Machine
from support.programs import ARCHIVE, SYNC, call
from support.tidy import answer, archive
from support.witness import ALL, STORES, Run, View, Witness, keys, keys_in, tagged

STEPS = 50
CREDENTIALS = ("password: Tr0ub{}4dor", "ghp_{}" + "Zq8x" * 9, "redis://:s3cr{}t@cache.invalid")


def places_in(world):
    server, laptop = (Machine(world.root, name, f"{name}-vault") for name in ("server", "laptop"))
    return server, laptop, Machine(world.root, "server", "server-vault", "work")


@contextlib.contextmanager
def unfinished_merge(place):
    (marker := place.vault / ".git/MERGE_HEAD").write_text(place.head())
    yield
    marker.unlink()


class Story:
    """Each step takes a place, which is one profile on one machine, and one of its stores."""

    REMOTE = ("--pull", "--push")
    JOB = ("sync", "--two-way", "--share", *REMOTE)

    def __init__(self, world, seed):
        print("Seed", seed)
        self.rng, self.made = random.Random(seed), 0
        self.server, self.laptop, self.work = self.places = places_in(world)
        self.phone, self.remote = world.but(vault="phone"), world.but(vault="remote.git")
        self.clones = [self.server, self.laptop, self.phone]
        self.repositories = [*self.clones, self.remote]
        self.witness = Witness(self.places, [clone.vault / "_hermes" for clone in self.clones])
        self.unpushed = set()  # What the phone has typed.
        self.moves = {}  # The runs that changed the archive, by the commit of the note.
        self.commands = {place: [] for place in self.places}  # Each id, with the run that gave it.

    def pick(self, some):
        """Favour the newest keys, so that one entry meets several features."""
        ordered = sorted(some, key=lambda key: int(key[1:-1]))
        return self.rng.choice(ordered[-self.rng.choice([1, 3, 99]) :]) if some else None

    def wording(self, store, old=None, secret=False):
        """Make up a fact, or new words for an old one, and return the key."""
        self.made += 1
        key, number = f"w{self.made}z", f"{self.made:03}"
        text = f"fact{number}a fact{number}b fact{number}c {key}"
        text = self.witness.texts[old].replace(old, key) if old else text
        if secret and text.endswith(key):
            text += " " + self.rng.choice(CREDENTIALS).format(number)
            self.witness.credentials.append(re.search(r"Tr0ub\w+|ghp_\w+|s3cr\w+", text)[0])
        print(f"    {old or 'new'} -> {text}")
        return self.witness.wrote(text, store)

    def run(self, place, *arguments, **options):
        run = self.witness.run(place, *arguments, **options)
        printed = re.findall(r"To undo: .* undo (\w+)(.*)", run.output)
        ids = [key for key, rest in printed if ("--profile work" in rest) == (place is self.work)]
        if len(ids) == 1:  # A job that both imports and shares has an id for each half.
            self.commands[place].append((ids[0], run))
            if run.before.archive != run.after.archive:
                notes = map(place.note, STORES)
                self.moves[place.git("log", "-1", "--format=%H", "--", *notes)[:8]] = run
        return run

    def bring_back(self, place, *arguments, **options):
        """Run a command that may bring entries back. They are then wanted again.

        That beats a removal on its way from another machine, but not one that waits in a note.
        A forget leaves such a one in the other machine's note.
        """
        in_doubt = self.witness.typed_out - self.witness.at_rest()
        in_doubt = in_doubt.union(*self.witness.forgotten.values())
        run = self.run(place, *arguments, **options)
        self.witness.wanted |= run.after.live - run.before.live - in_doubt
        self.witness.asked_back |= run.after.live - run.before.live
        return run

    # The agent

    def agent_adds(self, place, store):
        new = self.wording(store, secret=self.rng.random() < 0.25)
        if place.agent("add", self.witness.texts[new], store=store)["success"]:
            self.witness.wanted.add(new)

    def agent_edits(self, place, store):
        if old := self.pick(View.of(place, [store]).hermes):
            new = self.wording(store, old, secret=self.rng.random() < 0.1)
            if place.agent("replace", old, self.witness.texts[new], store=store)["success"]:
                self.witness.removed({old})
                self.witness.wanted.add(new)

    def agent_removes(self, place, store):
        if old := self.pick(View.of(place, [store]).hermes):
            print("   ", old)
            place.forget(old, store=store)
            self.witness.removed({old} - tagged(place.note(store), "#pin"))

    # The owner, who types no credential: git would get that as it was typed.

    def type_into(self, note, store):
        """Add, edit or remove an entry, and return the keys that are new."""
        text, old = note.read_text(), self.pick(keys_in(note))
        action = self.rng.choice(["add", "edit", "edit", "remove"]) if old else "add"
        if action == "add":
            text += f"\n## Entry\n{self.witness.texts[self.wording(store)]}\n"
        elif action == "edit":
            text = text.replace(old, self.wording(store, old))
        else:
            print("    removes", old)
            text = re.sub(rf"(?m)^## Entry.*\n.*\b{old}\b.*\n", "", text)
            text = re.sub(rf"(?m)^.*\b{old}\b.*\n", "", text)  # If a fence is around it.
        had = keys_in(note)
        note.write_text(text)
        self.witness.removed(had - keys(text))
        self.witness.typed_out |= had - keys(text)
        self.unpushed -= had - keys(text)
        return keys(text) - had

    @staticmethod
    def note_in(clone, place, store):
        return clone.vault / place.note(store).relative_to(place.vault)

    def owner_types(self, place, store):
        self.witness.wanted |= self.type_into(place.note(store), store)

    def owner_types_on_the_other_machine(self, place, store):
        if (note := self.note_in(self.other_than(place), place, store)).exists():
            self.witness.on_the_way |= self.type_into(note, store)

    def owner_pins(self, place, store, tag="#pin"):
        note = place.note(store)
        if key := self.pick(keys_in(note) - tagged(note, tag)):
            print("   ", key)
            self.witness.tags[tag] |= self.witness.facts({key})
            heading = rf"(?m)^## Entry.*(?=\n.*\b{key}\b)"
            note.write_text(re.sub(heading, rf"\g<0> {tag}", note.read_text()))

    def owner_tags_local(self, place, store):
        self.owner_pins(place, store, "#local")

    def phone_types(self, place, store):
        if self.rng.random() < 0.7:
            self.phone_syncs(place, store)
        typed = self.type_into(self.note_in(self.phone, place, store), store)
        self.unpushed |= typed
        self.phone.commit_all()
        if self.rng.random() < 0.7:
            self.phone_syncs(place, store)

    def phone_syncs(self, _place, _store):
        """Where both sides have changed one entry, or added one, the owner gives up."""
        self.phone.git("pull", "--no-rebase", "--no-edit", code=None)
        if (self.phone.vault / ".git/MERGE_HEAD").exists():
            print("    the phone drops its edits")
            self.phone.git("reset", "--hard", "@{upstream}")
        else:
            print("    the phone pulls and pushes")
            self.phone.git("push")
            self.witness.on_the_way |= self.unpushed
        self.unpushed = set()

    # Mishaps, each with the remedy that the job prints

    def catch_up(self):
        self.phone_syncs(self.server, "")
        for place in (self.server, self.laptop, self.server):
            self.job(place, "")
        self.phone_syncs(self.server, "")

    def run_remedies(self, output, label):
        for line in re.findall(rf"{label}: \S+ (.*)", output):
            print("   ", line)
            call(SYNC, *shlex.split(line), code=None)

    def phone_deletes_our_folder(self, _place, _store):
        self.catch_up()
        shutil.rmtree(self.phone.vault / "_hermes")
        self.phone.commit_all()
        self.phone_syncs(self.server, "")
        for place in (self.server, self.laptop):
            self.run_remedies(self.job(place, "").output, "To take it back")
        self.catch_up()
        self.witness.numbers.clear()

    def memory_is_put_back(self, place, store):
        """An older file returns, and the other machine's job runs before the owner reacts."""
        self.job(place, store)
        if (file := place.memory_file(store)).exists():
            shutil.copy2(file, backup := place.root / "backup")
            self.agent_adds(place, store)
            new = View.of(place, [store]).hermes - keys_in(backup)
            if self.job(place, store).after.hermes & keys_in(file) == keys_in(backup) | new:
                self.job(self.other_than(place), store)
                shutil.copy2(backup, file)
                output = self.job(place, store).output
                self.job(self.other_than(place), store)
                self.run_remedies(output, "To put them back")
        self.witness.numbers.clear()

    # Our commands

    def other_than(self, place):
        return self.server if place is self.laptop else self.laptop

    def promotes_what_is_leaving(self, place, store):
        """The other machine archives a shared entry, and this one asks for it before its job."""
        other = self.other_than(place)
        common = View.of(place, [store]).hermes & View.of(other, [store]).hermes
        if key := self.pick(common - self.witness.typed_out - tagged(other.note(store), "#pin")):
            self.run(other, "archive", store, key, program=ARCHIVE, syncs=[store])
            self.run(other, *self.rng.choice([self.JOB, ["sync", *self.REMOTE]]))
            self.run(place, "sync", *self.REMOTE)
            self.run(place, "promote", store, key, program=ARCHIVE, syncs=[store])
            for each in self.rng.sample([place, other], 2) * 2:
                self.job(each, store)
            self.witness.numbers.clear()

    def job(self, place, _store):
        return self.run(place, *self.JOB, ALL)

    def syncs(self, place, _store):
        run = self.run(place, "sync", *self.rng.choice([[], [*self.REMOTE[:1], ALL]]))
        assert run.after.hermes == run.before.hermes

    def merge_is_left_unfinished(self, place, store):
        """What the agent writes meanwhile goes to the backlog, and other commands are refused."""
        change = self.rng.choice([self.agent_edits, self.agent_removes])
        command = self.rng.choice([self.job, self.imports, self.archives, self.undoes_a_command])
        with unfinished_merge(place):
            for action in (self.agent_adds, self.job, change, command):
                action(place, store)

    def imports(self, place, store):
        self.run(place, "import", store, syncs=[store])

    def restores_an_entry(self, place, store):
        known = keys(place.git("log", "-p", "--", place.note(store)))
        if key := self.pick(known - View.of(place).live - self.witness.forgotten[place]):
            self.bring_back(place, "restore", store, "--entry", key, syncs=[store])

    def restores_a_version(self, place, store):
        name = place.note(store).relative_to(place.vault)
        commit = self.rng.choice(
            place.git("log", "-4", "--diff-filter=AM", "--format=%H", "--", name).split()
        )
        version = keys(place.git("show", f"{commit}:{name}"))
        run = self.bring_back(place, "restore", store, "--from", commit, syncs=[store])
        self.witness.removed(run.before.hermes - run.after.hermes - version)
        self.witness.asked_back |= version

    def archives(self, place, store):
        if key := self.pick(View.of(place, [store]).hermes):
            run = self.run(place, "archive", store, key, program=ARCHIVE, syncs=[store])
            self.witness.removed({key} & (run.after.archive - run.after.hermes))

    def tidies(self, place, store):
        """Another command may come between the proposal and its code."""
        if key := self.pick(View.of(place, [store]).hermes):
            changes = [archive(self.witness.texts[key])]
            found = json.loads(answer(place, changes, store, "--json", code=None).stdout)
            if code := found.get("code"):
                self.rng.choice([self.agent_edits, self.owner_pins, self.job])(place, store)
                run = self.run(place, "tidy", "--apply", code, 1, program=ARCHIVE, syncs=[store])
                self.witness.removed({key} & (run.after.archive - run.after.hermes))

    def promotes(self, place, _store):
        """The entry may be in the archive of either machine."""
        peers = [self.work] if place is self.work else [self.server, self.laptop]
        folders = (self.note_in(place, peer, "USER").parent for peer in peers)
        if key := self.pick(keys_in(*(p for each in folders for p in each.glob("archive/*.md")))):
            store = self.witness.stores[key]
            self.bring_back(place, "promote", store, key, program=ARCHIVE, syncs=[store])

    def forgets(self, place, store):
        """An undo comes next, of a change that the entry had a part in. Git keeps the text."""
        known = keys(place.git("log", "-p", "--", place.note(store))) | keys_in(place.note(store))
        if key := self.pick(known - self.witness.forgotten[place]):
            run = self.run(place, "forget", key, "--yes", program=ARCHIVE, syncs=[])
            taken = keys(*re.findall(r"(?m)^  - .*", run.output))
            assert key in taken and len(self.witness.facts(taken)) == 1, "forget took another entry"
            assert not taken & run.after.anywhere, "forget left the entry"
            self.witness.removed(taken)
            self.witness.forgotten[place] |= taken
            commands = [each for each in self.commands[place] if key in each[1].changed]
            if commands and self.rng.random() < 0.7:
                self.undo(place, *self.rng.choice(commands))
            else:
                self.undoes_an_event(place, store, key)

    def undo(self, place, key, change, source=""):
        is_barred = source == "forget" or change.before.anywhere & self.witness.forgotten[place]
        codes = (0, 1, 3) if is_barred else (0, 3)
        run = self.bring_back(place, "undo", key, syncs=[], codes=codes)
        self.witness.check_undo(place, run, change)

    def undoes_a_command(self, place, _store):
        """That may be an undo, or a job that has imported or shared something."""
        if recent := self.commands[place][-self.rng.choice([1, 4]) :]:
            self.undo(place, *self.rng.choice(recent))

    def undoes_an_event(self, place, store, *words):
        log = place.run("log", store, *words, "-n", 5, "--json").stdout
        if events := json.loads(log)["profiles"][0]["events"]:
            event = self.rng.choice(events)
            print("   ", event["source"], event["old"], "->", event["new"])
            old, new, archived = keys(*event["old"]), keys(*event["new"]), set()
            if move := self.moves.get(event["commit"][:8]):
                archived = new & (move.before.archive - move.after.archive)
            change = Run(0, "", View(old, set(), archived), View(new, set(), set()))
            self.undo(place, event["id"], change, event["source"])

    # The story

    def step(self, action, place, store):
        print(f"{place.home.name} {store}: {action.__name__}")
        earlier = {each: View.of(each) for each in self.places}
        action(place, store)
        self.witness.check(earlier)

    def begin(self):
        for place in self.places:
            limit = self.rng.choice([250, 2000, 2000])
            place.set_limits(USER=limit, MEMORY=limit)
            for store in STORES * 2:
                self.step(self.agent_adds, place, store)
            self.step(self.job, place, "")

    def live(self):
        weights = {
            self.agent_adds: 3,
            self.agent_edits: 3,
            self.agent_removes: 2,
            self.owner_types: 3,
            self.owner_types_on_the_other_machine: 1,
            self.owner_pins: 1,
            self.owner_tags_local: 1,
            self.phone_types: 3,
            self.phone_syncs: 1,
            self.job: 7,
            self.syncs: 1,
            self.merge_is_left_unfinished: 2,
            self.imports: 3,
            self.restores_an_entry: 1,
            self.restores_a_version: 1,
            self.archives: 2,
            self.tidies: 2,
            self.promotes: 2,
            self.promotes_what_is_leaving: 1,
            self.phone_deletes_our_folder: 0.5,
            self.memory_is_put_back: 0.5,
            self.forgets: 2,
            self.undoes_a_command: 4,
            self.undoes_an_event: 3,
        }
        place = self.server
        for action in self.rng.choices(list(weights), list(weights.values()), k=STEPS):
            if self.rng.random() < 0.35:
                [place] = self.rng.choices(self.places, [3, 3, 1])
            self.step(action, place, self.rng.choice(STORES))

    def confirms(self, place, store):
        self.job(place, store)
        self.run(place, "import", "--force")

    def settle(self):
        self.step(self.phone_syncs, self.server, "")
        for place in self.places:
            place.set_limits(USER=100000, MEMORY=100000)
        for place in (self.laptop, self.server, self.laptop, self.server, self.laptop, self.work):
            self.step(self.confirms, place, "")
        self.witness.check_at_end([self.server, self.laptop], self.repositories)


class StoryOverSyncthing(Story):
    """The phone types into the laptop's vault. Every change arrives before the next is made."""

    REMOTE, JOB = (), Story.JOB[:3]

    def __init__(self, world, seed, syncthing):
        super().__init__(world, seed)
        self.syncthing, self.repositories = syncthing, [self.server, self.laptop]
        self.phone = SimpleNamespace(vault=self.laptop.vault, commit_all=syncthing.deliver)

    def run(self, place, *arguments, **options):
        self.syncthing.deliver()
        run = super().run(place, *arguments, **options)
        self.syncthing.deliver()
        return run

    def phone_syncs(self, _place, _store):
        self.syncthing.deliver()
        self.witness.on_the_way |= self.unpushed
        self.unpushed = set()

    def step(self, action, place, store):
        self.syncthing.deliver()
        super().step(action, place, store)

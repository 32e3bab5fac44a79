"""Measures the speed figures of docs/development.md. CI does not run this.

Usage, after tests/run has made .venv:  .venv/bin/python tests/benchmark.py

The floor is a start of Python that imports four standard modules, in a bare virtual environment.
It is timed in turns with each command, since it varies by half between runs on a shared machine,
and a ratio by about a tenth. An optimised Python lowers the floor, but not the time that git takes.
"""

import json
import os
import random
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from support.chats import chatting
from support.inputs import awkward
from support.machines import Machine
from support.phone import inside_hermes
from support.programs import ARCHIVE, SYNC, shell
from support.tidy import SAMPLES, fill_from_sample
from support.world import World, add_skill, add_whole_skill

import hermes_memory_sync as engine

FLOOR = ["python3", "-c", "import argparse, json, pathlib, subprocess"]
WORST = {  # Each line, and each entry, has its cost.
    "100,000 entries": (["a"], [f"{number:x}" for number in range(100_000)]),
    "800,000 lines of comments": (["a"], ["b" + "\n%%%%" * 800_000]),
}
# Each of these, over and over, starts a match of some pattern for credentials.
NEAR_KEYS = (
    "a1",
    "sk-",
    "ab_ ",
    "ab.",
    "password ",
    "password:",
    "PIN 1 ",
    "eyJ",
    "://a:",
    "curl ",
)
NEAR_KEYS += ("mysql ", "token a ", 'key="', "api:", "-----BEGIN PRIVATE KEY----- ", "⟦credential-")
rng = random.Random(0)
WORDS = ["".join(rng.choices("abdegiklmnoprstu", k=rng.randrange(3, 9))) for _ in range(3000)]


def sentences(number):
    return [" ".join(rng.choices(WORDS, k=9)) for _ in range(number)]


def hold(world, entries, store="USER"):
    world.memory_file(store).write_text(engine.DELIMITER.join(entries))


def usual_world(root, name):
    """32 entries, 80 skills (7 custom, each with three more files) and a vault of 1,000 notes."""
    world = World(root / name)
    os.environ["HOME"] = str(world.root)
    world.set_limits(USER=10**7, MEMORY=10**7)
    hold(world, sentences(12))
    hold(world, sentences(20), "MEMORY")
    world.memory_file("SOUL").write_text("\n".join(sentences(10)))
    skills = world.home / "skills"
    for number, text in enumerate(sentences(80)):
        add_skill(
            skills, f"c{number % 9}/s{number}", f"name: s{number}\ndescription: {text}", text * 150
        )
    for number in range(73, 80):
        add_whole_skill(skills, f"c{number % 9}/s{number}", f"s{number}")
    (skills / ".bundled_manifest").write_text("".join(f"s{n}:0\n" for n in range(73)))
    for number, text in enumerate(sentences(1000)):
        (world.vault / f"d{number % 20}").mkdir(exist_ok=True)
        (world.vault / f"d{number % 20}/n{number}.md").write_text(text)
    time.sleep(1.1)  # Git re-reads files that are as new as its index.
    world.run("sync", "--whole-vault")
    return world


def seconds(command, before=lambda: None, runs=21, reference=FLOOR):
    """Return the medians of the command and of the reference, timed in turns."""
    times = []
    for _ in range(runs):
        before()
        times.append([once(command), once(reference)])
    return [statistics.median(column) for column in zip(*times)]


def once(command):
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def peak_megabytes(*command):
    """Ask from a small process: a child's peak starts at the size of its parent."""
    child = "os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:])"
    ask = f"import os, sys; print(os.wait4({child}, 0)[2].ru_maxrss)"
    return int(shell("python3", "-S", "-c", ask, *command).stdout.split()[-1]) / 1024


def change_one(world):
    entries = world.memory_file().read_text().split(engine.DELIMITER)
    hold(world, entries[1:] + sentences(1))


def add_commits(world, number):
    """Give the notes a long history, each commit changing one entry."""
    stream, stores = [], {store: world.entries(store.name) for store in engine.MEMORIES}
    for index in range(number):
        store = engine.MEMORIES[index % 2]
        stores[store] = stores[store][1:] + sentences(1)
        note = store.render_note(engine.Note([], []), stores[store], "r0", (), "").decode()
        message = f"Agent: {store} ~1\n\n{engine.TRAILER}: agent\n"
        stream += [
            f"commit {world.git('symbolic-ref', 'HEAD')}" if not index else stream[0],
            f"committer A <a@example.invalid> {int(time.time())} +0000",
            f"data {len(message)}\n{message}",
            *([] if index else [f"from {world.head()}"]),
            f"M 100644 inline _hermes/{store}.md\ndata {len(note)}\n{note}",
        ]
    world.git("fast-import", "--quiet", input="\n".join(stream))
    world.git("reset", "-q")
    world.run("sync")
    world.git("gc", "-q")


def import_time(root, number):
    world, entries = usual_world(root, f"import{number}"), sentences(number)

    def edit_a_fifth():
        hold(world, entries)
        world.run("sync", code=None)
        world.retype([entry + " now" * (index % 5 == 0) for index, entry in enumerate(entries)])

    return seconds([SYNC, "import"], edit_a_fifth, runs=3)[0]


def first_commit_time(root, number):
    world = World(root / f"vault{number}")
    os.environ["HOME"] = str(world.root)
    for index, text in enumerate(sentences(number)):
        (world.vault / f"d{index % 100}").mkdir(exist_ok=True)
        (world.vault / f"d{index % 100}/n{index}.md").write_text(text)
    shell("git", "config", "--global", "gc.auto", "0")  # It would run on into the next case.
    os.sync()

    def start_afresh():
        shell("rm", "-rf", world.vault / ".git", world.folder, world.records)

    return seconds([SYNC, "sync", "--whole-vault"], start_afresh, runs=3)[0]


def fill_archive(world, number):
    (world.folder / "archive").mkdir()
    for entry in sentences(number):
        name = f"20260101T000000-USER-{engine.entry_id(entry)}.md"
        (world.folder / "archive" / name).write_bytes(
            engine.ArchiveFile.render(engine.USER, entry, {})
        )


def talkative_world(root, messages):
    """One long conversation, in which every hundredth message is a call of the memory tool."""
    world = usual_world(root, f"messages{messages}")
    with chatting(world) as chat:
        chat.say(" ".join(sentences(5)))
        chat.turn("Keeps bees")
    with closing(sqlite3.connect(world.home / "state.db")) as database, database:
        columns = "session_id, role, content, tool_calls, tool_call_id, timestamp"
        said, call, result = database.execute(f"SELECT {columns} FROM messages").fetchall()
        other = (*call[:3], call[3].replace('"memory"', '"terminal"'), *call[4:])
        database.execute("DELETE FROM messages")
        triggers = database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'")
        for (name,) in triggers.fetchall():  # They fill a search index, which we never read.
            database.execute(f"DROP TRIGGER {name}")
        for text in [*sentences(messages // 100 - 1), "Keeps bees"]:
            own = (*call[:3], call[3].replace("Keeps bees", text), *call[4:])
            rows = [*[said, said, other, result] * 24, said, said, own, result]
            database.executemany(f"INSERT INTO messages ({columns}) VALUES (?,?,?,?,?,?)", rows)
    world.run("sync")
    return world


def wrapper_row(root):
    """Time what cron starts: the rescue, and then the sync."""
    world = talkative_world(root / "wrapper", 10_000)
    world.run("init", "--no-cron", "--two-way")
    [wrapper] = (world.home / "scripts").glob("hermes-memory-sync-*.py")
    time.sleep(1.1)
    world.git("status")  # Git re-reads files that are as new as its index.
    times = seconds(["python3", wrapper])
    assert (world.records / "rescue.json").exists()
    row("Cron's wrapper, idle, with a `state.db` of 10,000 messages", *times, "the floor", 3)


def conversation_rows(root):
    times, rescue, why = {}, [ARCHIVE, "rescue"], [ARCHIVE, "why", "Keeps bees"]
    for messages in (10_000, 1_000_000):
        talkative_world(root, messages)
        peaks = [peak_megabytes(*rescue)]  # The first run reads every message.
        times[messages] = seconds(rescue)[0]
    row("`rescue`, nothing new, 1,000,000 messages", times[10**6], times[10_000], "10,000's", 1.5)
    assert "You had just said" in shell(*why).stdout
    row("`why`, 1,000,000 messages", *seconds(why, runs=5), "the floor", 60)
    peaks += [peak_megabytes(*rescue), peak_megabytes(*why)]
    shown = ", ".join(f"{peak:.0f}" for peak in peaks)
    print(f"| Peak memory there: first `rescue`, next `rescue`, `why` | {shown} MB | 50 |")


def idle_time_with_skills(root, number):
    """Each skill is custom, and has five files."""
    world = usual_world(root, f"skills{number}")
    shutil.rmtree(world.home / "skills")
    for index, text in enumerate(sentences(number)):
        folder = add_whole_skill(world.home / "skills", f"c{index % 9}/s{index}", f"s{index}")
        (folder / "references/more.md").write_text(text * 150)
    world.run("sync")
    time.sleep(1.1)
    world.git("status")  # Git re-reads files that are as new as its index.
    return seconds([SYNC, "sync"])[0]


def sharing_row(root):
    """Five machines of the usual size, whose ledgers each count 10,000 removed entries."""
    first = usual_world(root, "sharing")
    removed = [f"{engine.entry_key(entry)} 2" for entry in sentences(10_000)]
    others = [Machine(first.root, f"machine{number}") for number in range(4)]
    first.run("sync", "--share")
    for machine in others:
        machine.set_limits(USER=10**7, MEMORY=10**7)
        machine.share()
    others[0].rewrite_ledger(lambda data: data["stores"]["USER"]["counters"].extend(removed))
    for _ in range(2):
        first.run("sync", "--share")
        for machine in others:
            machine.share()
    ledgers = [engine.Ledger.parse(p.read_bytes(), p) for p in first.folder.rglob("shared.md")]
    assert [len(ledger.stores["USER"].counters) for ledger in ledgers] == [10_012] * 5
    time.sleep(1.1)
    first.git("status")  # Git re-reads files that are as new as its index.
    times = seconds([SYNC, "sync", "--share"], reference=[SYNC, "sync"])
    row("Idle `sync --share`, five machines, 10,000 removed entries", *times, "a plain one", 1.5)


def tidy_row(root):
    """Time the three commands on the largest sample, in a home with 80 skills and 1,000 notes."""
    world, name = usual_world(root, "tidy"), "03-en-memory-large"
    fill_from_sample(world, name)
    world.run("sync")
    saved, times = world.save(root / "tidy-saved"), []
    for _ in range(11):
        world.load(saved)
        world.git("status")  # Git re-reads files that were copied.
        os.sync()
        steps = [once([ARCHIVE, "tidy", "--prompt"])]
        steps.append(once([ARCHIVE, "tidy", "--answer", SAMPLES / name / "answer.txt"]))
        [proposal] = world.records.glob("tidy/*")
        steps.append(once([ARCHIVE, "tidy", "--apply", proposal.stem]))
        assert world.used("MEMORY") <= 6400
        times.append([*steps, sum(steps)])
    prompt, answer, apply, total = (f"{statistics.median(c) * 1000:.0f}" for c in zip(*times))
    parts = f"`--prompt` {prompt}, `--answer` {answer}, `--apply` {apply}"
    print(f"| `tidy` of 8,000 characters | {total} ms ({parts}) | 1 s |", flush=True)


def plugin_row(root):
    """Time Hermes's calls of the plugin round one write, with a new version to commit."""
    world = usual_world(root, "plugin")
    world.run("init", "--no-cron", "--chat")
    edit = {"tool_name": "memory", "args": {"action": "remove", "target": "user"}}
    add = {"tool_name": "memory", "args": {"action": "add", "target": "user", "content": "Bees"}}
    refused = json.dumps({"success": False, "error": "That would exceed the limit"})

    def milliseconds(call, result='{"success": true}', runs=21):
        times = []
        for _ in range(runs):
            world.learn(*sentences(1))
            before = hermes("time_hook", "pre_tool_call", call)
            times.append(before + hermes("time_hook", "post_tool_call", {**call, "result": result}))
        return f"{statistics.median(times) * 1000:.0f} ms"

    with inside_hermes(world) as hermes:
        usual = f"add {milliseconds(add)}, refused add {milliseconds(add, refused)}"
        usual += f", edit {milliseconds(edit)}"
        with engine.Profile(world.home).run_lock():
            worst = milliseconds(edit, refused, runs=3)
        hermes("line", "sync")
    print(f"| The plugin, round one write | {usual}; at worst {worst} | 500 ms |", flush=True)


def row(name, measured, reference, unit, target):
    times = f"{measured * 1000:,.0f} ms against {reference * 1000:,.0f} ms"
    print(f"| {name} | {measured / reference:.1f} times {unit} ({times}) | {target} |", flush=True)


def credential_row():
    """Print the time of the slowest search for credentials in one line of 4 MiB."""
    times = {}
    for piece in NEAR_KEYS:
        line, start = piece * (engine.MAX_FILE // len(piece)), time.perf_counter()
        engine.find_credentials(line), list(engine.credentials_in_settings(line))
        times[piece] = time.perf_counter() - start
    slowest = max(times, key=times.get)
    print(f"| Credentials in 4 MiB of `{slowest}` | {times[slowest]:.1f} s | a few seconds |")


def main(root):
    shell(sys.executable, "-m", "venv", "--without-pip", root / "bare")
    os.environ["PATH"] = f"{root}/bare/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    for name in [name for name in os.environ if name.startswith(("HERMES", "OBSIDIAN", "GIT_"))]:
        del os.environ[name]
    print("| Case | Measured | Target |\n|---|---|---|")
    world = usual_world(root, "usual")
    row("Idle `sync`", *seconds([SYNC, "sync"]), "the floor", 2.2)
    row(
        "`sync`, one changed entry",
        *seconds([SYNC, "sync"], lambda: change_one(world)),
        "the floor",
        3.3,
    )
    change_one(world)
    print(f"| Peak memory of that | {peak_megabytes(SYNC, 'sync'):.0f} MB | 30 |")
    wrapper_row(root)
    tidy_row(root)
    plugin_row(root)
    sharing_row(root)
    many, few = (idle_time_with_skills(root, number) for number in (500, 50))
    row("Idle `sync`, 500 custom skills of five files", many, few, "50's", 4)
    row("`import`, 5,000 entries", import_time(root, 5000), import_time(root, 500), "500's", 10)
    large, small = (first_commit_time(root, number) for number in (50_000, 5000))
    row("First `--whole-vault` commit, 50,000 files", large, small, "5,000's", 12)
    times = {}
    for commits in (50, 5000):
        add_commits(world := usual_world(root, f"history{commits}"), commits)
        times[commits, "sync"] = seconds([SYNC, "sync"], lambda w=world: change_one(w))[0]
        times[commits, "status"] = seconds([SYNC, "status"])[0]
    for command in ("sync", "status"):
        row(f"`{command}`, 5,000 commits", times[5000, command], times[50, command], "50's", 1.5)
    row("`log -n 20`, 5,000 commits", *seconds([SYNC, "log", "-n", "20"]), "the floor", 6)
    row("`log`, 5,000 commits", *seconds([SYNC, "log"], runs=5), "the floor", 60)
    taken = once([ARCHIVE, "forget", world.memory()[0], "--rewrite-history", "--yes"])
    print(f"| `forget --rewrite-history`, 5,000 commits | {taken:.0f} s | none |", flush=True)
    fill_archive(world, 10_000)
    row(
        "`search`, 10,000 entries", *seconds([ARCHIVE, "search", WORDS[0]], runs=5), "the floor", 60
    )
    conversation_rows(root)
    credential_row()
    for number, (name, (held, typed)) in enumerate({**awkward(3_000_000), **WORST}.items()):
        os.environ["HOME"] = str(root / f"awkward{number}")
        world = World(root / f"awkward{number}")
        world.set_limits(USER=10**7)
        hold(world, held)
        world.run("sync")
        world.retype(typed)
        print(f"| `import`, {name} | {once([SYNC, 'import']):.1f} s | a few seconds |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder).resolve())

"""Git itself is killed in each of its calls: at its start, and at each change that it makes.

The real git runs under strace, which kills it on entering a chosen system call.
"""

import os
import re
import shutil
from collections import Counter

import pytest
from support.depth import sample, slow
from support.faults import KILLED, forked
from support.programs import SYNC, call, needs, script, shell
from support.pulls import BEFORE, JOB, check_recovery, owners_files, prepare_pull, write
from support.world import FOUR

import hermes_memory_sync as engine

pytestmark = needs("strace")
CHANGES = "/^(rename|link|unlink|write)(at2?)?$"
SHIM = """
echo $* >> {notes}/calls
number=$(wc -l < {notes}/calls)
[ -z "$TRACE" ] || exec strace -y -o {notes}/trace.$number -e 'trace={changes}' {git} "$@"
[ "$number" = "$CALL" ] || exec {git} "$@"
if [ -n "$SYSCALL" ]; then
    strace -o /dev/null -e "inject=$SYSCALL:signal=KILL:when=$WHEN" {git} "$@"
    [ $? = 137 ] || touch {notes}/missed
fi
kill -KILL ${{US:+$PPID}} $$
"""
SHARES = 4  # So that the work spreads over the cores.


class Killer:
    def __init__(self, notes):
        text = SHIM.format(notes=notes, git=shutil.which("git"), changes=CHANGES)
        script(notes / "bin/git", f'PATH="{os.environ["PATH"]}"{text}')
        self.notes = notes

    def run(self, command, **env):
        (self.notes / "calls").unlink(missing_ok=True)
        env["PATH"] = f"{self.notes}/bin:{os.environ['PATH']}"
        done = forked(lambda: call(SYNC, *command, code=None, env=env))
        assert not (self.notes / "missed").exists(), "git ended before it was to be killed"
        return done

    def points(self, command):
        """Return each place to kill: a call's start, and every system call that changes a name.

        Writes count where they go to the owner's files. Git's own files get theirs while locked.
        """
        assert self.run(command, TRACE=1).returncode == 0
        points = []
        for number, line in enumerate((self.notes / "calls").read_text().splitlines(), 1):
            trace, seen = self.notes / f"trace.{number}", Counter()
            points.append({"CALL": number, "LINE": re.sub(r"-c \S+ ", "", line)})
            for name, details in re.findall(r"(?m)^(\w+)\((.*)", trace.read_text()):
                seen[name] += 1
                is_elsewhere = re.search(r"objects/|scratch/tree/|sample", details)
                is_work_tree = re.match(r"\d+</((?!\.git/)[^>])*>", details)
                if not is_elsewhere and (name != "write" or is_work_tree):
                    points.append({**points[-1], "SYSCALL": name, "WHEN": seen[name]})
        return points


@pytest.fixture
def killer(tmp_path, monkeypatch):
    if shell("strace", "-o", os.devnull, "true", code=None).returncode:
        pytest.skip("strace may not trace processes here")
    sleep = engine.time.sleep
    monkeypatch.setattr(engine.time, "sleep", lambda seconds: sleep(min(seconds, 0.01)))
    return Killer(tmp_path)


def sweep(world, killer, command, check, share=slice(None)):
    """Kill git alone at each point, and where it had changed something, us along with it."""
    saved = world.save(killer.notes / "saved")
    points = killer.points(command)
    for point in sample(points[share]):
        for us in ("", "too") if "SYSCALL" in point else ("",):
            print("killed:", point, us)
            world.load(saved)
            done = killer.run(command, US=us, **point)
            assert done == KILLED if us else "was killed" in done.stderr
            check(world)
    return len(points)


@slow
@pytest.mark.parametrize("share", range(SHARES))
def test_the_job_recovers_from_a_kill_anywhere_in_a_pull(shared, killer, share, record_property):
    world, some = shared(prepare_pull), slice(share, None, SHARES)
    record_property("kill_points", sweep(world, killer, JOB, check_recovery, some))


def test_the_first_sync_recovers_too(world, killer, record_property):
    def check(world):
        assert world.run("sync", "--quiet").stdout == ""
        assert "chess" in world.git("show", "HEAD:_hermes/USER.md")
        assert world.git("status", "--porcelain") == ""

    world.learn(*FOUR)
    record_property("kill_points", sweep(world, killer, ["sync"], check))


@pytest.fixture
def half_pulled(shared, killer):
    """We and git were killed while it wrote the owner's diary."""
    world = shared(prepare_pull)
    saved = world.save(killer.notes / "saved")
    point = [p for p in killer.points(JOB) if p.get("SYSCALL") == "write"][1]
    world.load(saved)
    assert killer.run(JOB, US="too", **point) == KILLED
    assert 0 < len(owners_files(world)["Diary.md"]) < len(BEFORE["Diary.md"])
    return world


def test_a_run_that_does_not_pull_takes_the_half_back(half_pulled):
    assert "The next sync mends that" in half_pulled.run("doctor", code=3).stdout
    half_pulled.git("commit", "-am", "Another tool cannot commit the half", code=128)
    half_pulled.run("sync", "--whole-vault")
    assert owners_files(half_pulled) == {**BEFORE, "Staged.md": "Mine\n"}


def test_what_is_not_provably_ours_is_left_alone(half_pulled, monkeypatch):
    monkeypatch.setattr(engine, "INDEX_LOCK_WAIT", 0.1)
    git_dir, diary = half_pulled.vault / ".git", half_pulled.vault / "Diary.md"
    (git_dir / "index.lock").unlink()
    foreign = [git_dir / name for name in ("index.lock", "refs/heads/other.lock", "config.lock")]
    for lock in foreign:
        lock.touch()
    os.utime(foreign[-1], (0, 0))
    diary.write_text(typed := diary.read_text() + "Typed since")
    assert "git is locked" in half_pulled.run(*JOB, code=1).stderr
    assert all(lock.exists() for lock in foreign)
    foreign[0].unlink()
    done = half_pulled.run(*JOB, code=1)
    assert "Diary.md: the pull would overwrite" in done.stderr and "may be cut off" in done.stdout
    assert diary.read_text() == typed


def test_a_pull_that_the_owner_has_finished_is_not_taken_back(half_pulled):
    (half_pulled.vault / ".git/index.lock").unlink()
    half_pulled.git("reset", "--hard", "@{upstream}")
    write(half_pulled, {"Diary.md": "First\n"})
    half_pulled.git("add", "Diary.md")
    half_pulled.run("sync", code=None)
    assert half_pulled.git("status", "--porcelain") == "M  Diary.md"


def test_a_git_that_outlives_us_is_waited_for(synced):
    hook = 'rm "$0"; kill -KILL "$US"; sleep 0.5; touch ~/hook-ended'
    script(synced.vault / ".git/hooks/pre-commit", hook)
    synced.learn("Owns a cat")
    assert forked(lambda: synced.run("sync", env={"US": os.getpid()})) == KILLED
    synced.run("sync")
    assert (synced.root / "hook-ended").exists() and synced.subjects()[0] == "Agent: USER +1"
    synced.assert_idle()

#!/usr/bin/env python3
"""Move entries out of a full Hermes memory into the vault, find them, and bring them back.

An entry is in its new place before it leaves the old one, so a kill can double it but not lose it.
Memory files change only through the engine's `Run.change`.

Part of hermes-memory-sync (MIT licence).
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import hermes_memory_sync as engine
from hermes_memory_sync import (
    MEMORIES,
    Command,
    Intent,
    Level,
    Notice,
    Place,
    Plan,
    Report,
    Result,
    Run,
    SyncError,
    count,
    entry_id,
    excerpt,
    fold,
    size,
    valued,
    words,
)

__all__ = ["main"]

NAME = "hermes-memory-archive"


# ==================================================================================================
# Archive files
# ==================================================================================================


class Archived(NamedTuple):
    path: Path
    data: bytes
    id: str
    store: str
    time: str
    reason: str
    entries: list[str]  # One, unless the owner split it.

    @property
    def text(self) -> str:
        return "\n\n".join(self.entries)


def render_archived(store: str, entry: str, reason: str) -> bytes:
    properties: dict[str, object] = {
        "store": store,
        "id": json.dumps(entry_id(entry)),  # Quoted, or an editor may take 12e45678 for a number.
        "archived": engine.timestamp(),
    }
    if reason:
        properties["reason"] = json.dumps(reason, ensure_ascii=False)
    return engine.render_page("archive", properties, f"## Entry\n{engine.render_entry(entry)}")


def read_archived(path: Path) -> Archived:
    """Read one archive file. Its name stands in for properties that the owner removed."""
    data = engine.read_vault_file(path) or b""
    text = engine.decode(data, path)
    properties = engine.read_properties(text)
    named = re.match(r"(\d{4})(\d\d)(\d\d)T\d{6}-(USER|MEMORY)-([0-9a-f]{8})", path.name)
    store = properties.get("store", named[4] if named else "").upper()
    key = properties.get("id", named[5] if named else "").lower()
    if store not in MEMORIES or not key:
        raise SyncError(path, "names no store or no id", "Put back its store and id properties.")
    entries = engine.parse_note(store, text, path, None).entries
    if not entries:
        raise SyncError(path, "holds no entry", "Put the text under an Entry heading.")
    when = properties.get("archived", "-".join(named.groups()[:3]) if named else "")
    return Archived(path, data, key, store, when, properties.get("reason", ""), entries)


def read_archive(place: Place, stores: Sequence[str], report: Report) -> list[Archived]:
    """Return the archive, newest first. A damaged file is named and skipped."""
    place.require_folder()
    folder, found = place.folder / "archive", []
    for listed in engine.list_folder(folder):
        name = re.sub(r"^\.(.*)\.icloud$", r"\1", listed) if listed[0] == "." else listed
        try:
            if name.lower().endswith(".md") and name[0] != ".":
                found.append(read_archived(folder / name))
        except (SyncError, OSError) as error:
            report.add(Notice(Level.ATTENTION, f"Skipped {engine.explain(error)}"))
    return sorted((a for a in found if a.store in stores), key=lambda a: a.time)[::-1]


# ==================================================================================================
# archive and promote
# ==================================================================================================


def hand_over(command: str, store: str, entry: str) -> None:
    """Give an entry on stdin to the owner's long-term store. Raises if that fails."""
    environment = {
        **os.environ,
        "HERMES_ARCHIVE_STORE": store,
        "HERMES_ARCHIVE_ID": entry_id(entry),
    }
    limit, stdin = engine.SLOW_PROCESS_LIMIT, entry.encode()
    result = engine.run_process(command, "--pipe", limit, stdin, shell=True, env=environment)
    if result.code:
        cause = (
            f"the command failed on {entry_id(entry)} ({result.complaint}), so nothing was archived"
        )
        raise SyncError("--pipe", cause, "Mend the command, then run again.")


def write_archived(run: Run, store: str, entries: list[str], reason: str) -> dict[str, Path]:
    """Put each entry on disk, unless an interrupted run already has. Returns their files."""
    archive = read_archive(run.place, [store], Report())
    same = (old for old in archive if old.id == entry_id(old.text) and old.reason == reason)
    paths = {old.text: old.path for old in same}
    for entry in entries:
        seconds, data = time.time(), render_archived(store, entry, reason)
        while entry not in paths:
            name = f"{datetime.fromtimestamp(seconds):%Y%m%dT%H%M%S}-{store}-{entry_id(entry)}.md"
            path, seconds = run.place.folder / "archive" / name, seconds + 1
            if not path.exists() and run.folder.replace(path, None, data):
                paths[entry] = path
    return {entry: paths[entry] for entry in entries}


def archive_command(options: argparse.Namespace) -> Result:
    place, store, report = engine.one_place(options), options.store, Report()
    place.require_folder()
    hermes = Plan(place, store).hermes
    entries = engine.unique(
        engine.select(hermes, text, place.label(store)) for text in options.text
    )
    with report.guard(), engine.synced_run(place, store, report) as run:
        if run.folder.repo:
            engine.require_encryption(run.folder.repo, place, archive=True)
        for entry in entries if options.pipe else ():
            hand_over(options.pipe, store, entry)
        paths = write_archived(run, store, entries, " ".join((options.reason or "").split()))
        policy = engine.entry_policy((), entries, None)
        plan, verdict = run.change(store, Intent("archive", policy, files=paths.values()))
        report.add(*engine.held_notices(plan, verdict))
        for entry, path in paths.items():
            report.info(f"Archived as {entry_id(entry)}: {path}")
        used = size(verdict.entries)
        report.info(f"{store} is {100 * used // plan.limit}% full ({used:,} of {plan.limit:,}).")
    return engine.conclude(report, "Hermes no longer held that.")


def find_archived(place: Place, store: str, key: str) -> Archived:
    """Return the file with this id, or of several the newest."""
    damage = Report()
    archive = read_archive(place, [store], damage)
    for archived in archive:
        if key.lower() in (archived.id, archived.path.stem.lower()):
            return archived
    skipped = "".join(f"\n{notice.text}" for notice in damage.notices)
    remedy = f"See the ids with: {place.command('list', store, name=NAME)}{skipped}"
    raise SyncError(
        place.folder / "archive", f"has no readable {store} entry with the id {key}", remedy
    )


def promote_command(options: argparse.Namespace) -> Result:
    place, store, report = engine.one_place(options), options.store, Report()
    archived = find_archived(place, store, options.id)
    screen = None if options.trust else engine.Screen(place.profile, store)
    policy = engine.entry_policy(archived.entries, (), screen)
    with report.guard(), engine.synced_run(place, store, report) as run:
        run.folder.preserve(archived.path, archived.data)
        plan, verdict = run.change(store, Intent("archive", policy, archived.entries))
        report.add(*engine.held_notices(plan, verdict, " It stays in the archive."))
        if not verdict.held and not run.folder.replace(archived.path, archived.data, None):
            report.add(
                Notice(Level.ATTENTION, f"{archived.path} was edited meanwhile, so it stays.")
            )
    return engine.conclude(report, "Hermes already holds that, so it only left the archive.")


# ==================================================================================================
# search and list
# ==================================================================================================


def relevance(phrase: str, terms: list[str], text: str) -> tuple[float, ...] | None:
    """Rank folded text: the whole phrase, then more terms, whole words, and less other text."""
    found = [term for term in terms if term in text]
    if not found:
        return None
    whole = sum(bool(re.search(rf"\b{re.escape(term)}\b", text)) for term in found)
    return phrase in text, len(found), whole, sum(map(text.count, found)) / len(text)


def search_terms(phrase: str) -> list[str]:
    """Return the words, and for scripts without spaces each pair of neighbouring characters."""
    runs = re.findall(f"[{engine.UNSPACED}]+", phrase)
    pairs = [run[index : index + 2] for run in runs for index in range(max(len(run) - 1, 1))]
    spaced = re.sub(f"[{engine.UNSPACED}]", " ", phrase).split()
    return engine.unique(pairs + [word.strip(".,;:!?\"'()") or word for word in spaced])


def listing(found: list[tuple[Place, Archived]], report: Report, nothing: str) -> Result:
    lines, rows = [], []
    for place, archived in found:
        reason = f"  ({archived.reason})" if archived.reason else ""
        lines.append(f"{archived.id}  {place.label(archived.store)}  {archived.time[:10]}{reason}")
        lines.append("    " + archived.text.replace("\n", "\n    "))
        rows.append({
            "id": archived.id,
            "profile": place.profile.name,
            "store": archived.store,
            "archived": archived.time,
            "reason": archived.reason,
            "text": archived.text,
            "file": str(archived.path),
        })  # fmt: skip
    return Result(report, lines or [nothing] * (not report.errors), {"entries": rows})


def all_archived(
    options: argparse.Namespace, stores: Sequence[str]
) -> tuple[Report, list[tuple[Place, Archived]]]:
    report, archives = engine.for_each_place(
        options, lambda place, report: (place, read_archive(place, stores, report))
    )
    return report, [(place, archived) for place, archive in archives for archived in archive]


def list_command(options: argparse.Namespace) -> Result:
    report, found = all_archived(options, engine.chosen_stores(options, MEMORIES))
    return listing(found, report, "The archive is empty.")


def search_command(options: argparse.Namespace) -> Result:
    stores, text = engine.store_and_text(options.words, MEMORIES)
    if not text:  # A lone "user" is the text to find.
        stores, text = MEMORIES, " ".join(options.words)
    phrase, ranked = fold(text), []
    report, archive = all_archived(options, stores)
    terms = search_terms(phrase)
    for place, archived in archive:
        if rank := relevance(phrase, terms, fold(f"{archived.text} {archived.reason}")):
            ranked.append((rank, (place, archived)))
    ranked.sort(key=lambda pair: pair[0], reverse=True)
    return listing(
        [found for _, found in ranked], report, f'Nothing in the archive matches "{text}".'
    )


# ==================================================================================================
# suggest
# ==================================================================================================

LONG_UNCHANGED_DAYS = 60


def near_duplicates(entries: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each entry that mostly repeats a longer one, which itself is not yielded."""
    bags = {entry: words(entry) for entry in entries}
    holders: dict[str, list[str]] = {}
    for entry in sorted(entries, key=len, reverse=True):
        bag = bags[entry]
        others = (other for word in sorted(bag) for other in holders.get(word, [])[: engine.RARE])
        twin = next(
            (o for o in dict.fromkeys(others) if len(bag & bags[o]) >= 0.8 * len(bag)), None
        )
        if twin:
            yield entry, twin
        for word in () if twin else bag:
            holders.setdefault(word, []).append(entry)


def is_procedure(entry: str) -> bool:
    steps = re.findall(r"(?im)(?:^|\s)(?:step \d|\d[.)] )|\bthen\b|&&|->|→", entry)
    return len(steps) >= 3 or "```" in entry


def days_unchanged(place: Place, store: str) -> dict[str, int]:
    """Return the age of each entry's present wording, as far as git knows it."""
    days: dict[str, int] = {}
    with suppress(SyncError):
        for event in engine.History(engine.require_repo(place), place, [store]).events():
            for entry in event.change.new:
                days.setdefault(entry, int((time.time() - event.version.seconds) // 86400))
    return days


def candidates(plan: Plan) -> dict[str, str]:
    """Return every entry with a reason to move it, the best reasons first."""
    staying = set(plan.merged)  # What the owner is editing comes last.
    entries = [entry for entry in plan.hermes if entry in staying]
    largest, days = sorted(entries, key=len, reverse=True), days_unchanged(plan.place, plan.store)
    reasons = [
        (entry, f"near duplicate of {entry_id(twin)}") for entry, twin in near_duplicates(entries)
    ]
    reasons += [(e, "procedure that belongs in a skill") for e in largest if is_procedure(e)]
    oldest = sorted(
        (e for e in largest if days.get(e, 0) >= LONG_UNCHANGED_DAYS), key=lambda e: -days[e]
    )
    reasons += [(entry, f"long unchanged ({days[entry]} days)") for entry in oldest]
    reasons += [(entry, "large") for entry in largest + sorted(plan.hermes, key=len, reverse=True)]
    best: dict[str, str] = {}
    for entry, reason in reasons:
        best.setdefault(entry, reason)
    return best


def choose(reasons: dict[str, str], excess: int) -> list[str]:
    """Return entries that free `excess` characters, and of which none could be spared."""
    chosen = []
    for entry, reason in reasons.items():
        if excess > 0:
            if reason == "large":  # The last to go need be no larger than it has to be.
                enough = [e for e in reasons if e not in chosen and engine.cost([e]) >= excess]
                entry = min(enough, key=len, default=entry)
            chosen.append(entry)
            excess -= engine.cost([entry])
    for entry in chosen[::-1]:
        if excess + engine.cost([entry]) <= 0:
            chosen.remove(entry)
            excess += engine.cost([entry])
    return chosen


def suggestion(plan: Plan, target: float) -> tuple[list[str], list[dict[str, Any]], str]:
    """Return what to move out of one store: as text, as JSON rows, and as a command."""
    used, label = size(plan.hermes), plan.place.label(plan.store)
    excess = used - int(plan.limit * target / 100)
    standing = f"{label} is {int(plan.percent)}% full ({used:,} of {plan.limit:,})"
    if excess <= 0:
        return [f"{standing}: nothing needs to move."], [], ""
    reasons = candidates(plan)
    chosen = choose(reasons, excess)
    after = 100 * size(set(plan.hermes) - set(chosen)) // plan.limit
    command = plan.place.command("archive", plan.store, *map(entry_id, chosen), name=NAME)
    lines, rows = [f"{standing}. Moving {count(len(chosen), 'entry')} takes it to {after}%:"], []
    for entry in chosen:
        lines.append(f"  {entry_id(entry)}  {count(len(entry), 'character')}, {reasons[entry]}")
        lines.append(f"    {excerpt(entry)}")
        row = {"id": entry_id(entry), "profile": plan.place.profile.name, "store": plan.store}
        rows.append({**row, "chars": len(entry), "reason": reasons[entry], "text": entry})
    return [*lines, "To move them, run:", f"  {command}"], rows, command


def suggest_command(options: argparse.Namespace) -> Result:
    report, lines, rows, commands = Report(), [], [], []
    for place in engine.find_places(options, report):
        for plan in engine.survey(place, engine.chosen_stores(options, MEMORIES), report):
            text, entries, command = suggestion(plan, options.target)
            lines += text
            rows += entries
            commands += [command] * bool(command)
    return Result(report, lines, {"entries": rows, "commands": commands})


# ==================================================================================================
# The command line
# ==================================================================================================

STORE = {"store": engine.store_argument(MEMORIES)}
ANY_STORE = {"store": engine.store_argument(MEMORIES, nargs="?")}
TARGET = valued(
    "PERCENT", "fullness to get down to, from 1 to 100 (default: 80)", engine.percentage
)

COMMANDS = {
    "archive": Command(
        archive_command,
        "move entries from memory into the archive",
        {
            **STORE,
            "text": {**valued("TEXT", "a unique piece of an entry, or its id"), "nargs": "+"},
            "--reason": valued("WHY", "a note to keep with them"),
            "--pipe": valued("COMMAND", "a shell command that gets each entry on stdin first"),
        },
        ['archive USER "old project details"', "archive MEMORY 3f9a1c2e --reason finished"],
    ),
    "search": Command(
        search_command,
        "find archived entries, best match first",
        {"words": {**valued("[STORE] TEXT", "what to find"), "nargs": "+"}, **engine.JSON},
        ['search USER "project"'],
    ),
    "list": Command(
        list_command, "show the archive, newest first", ANY_STORE | engine.JSON, ["list"]
    ),
    "promote": Command(
        promote_command,
        "move an archived entry back into memory",
        {**STORE, "id": valued("ID", "the id that list and search show"), **engine.TRUST},
        ["promote USER 3f9a1c2e"],
    ),
    "suggest": Command(
        suggest_command,
        "say what to archive to make room, and change nothing",
        {**ANY_STORE, "--target": {**TARGET, "default": 80}, **engine.JSON},
        ["suggest", "suggest MEMORY --target 70"],
    ),
}
ARCHIVE = engine.Program(
    NAME, "Make room in Hermes Agent's memory without losing anything.", COMMANDS
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line (by default `sys.argv`), and return its exit code."""
    return ARCHIVE.run(arguments)


if __name__ == "__main__":
    sys.exit(main())

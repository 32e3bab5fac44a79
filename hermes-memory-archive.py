#!/usr/bin/env python3
"""Move entries out of a full Hermes memory into the vault, find them, and bring them back.

An entry is in its new place before it leaves the old one, so a kill can double it but not lose it.
Memory files change only through the engine's `Transaction`.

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
from typing import NamedTuple

from hermes_memory_sync import (
    MEMORIES,
    UNSPACED,
    Command,
    Comparison,
    Known,
    Move,
    Note,
    Option,
    Page,
    Place,
    Program,
    Report,
    Selection,
    Store,
    SyncError,
    Transaction,
    count,
    entry_id,
    excerpt,
    fold,
    read_vault_file,
    run_process,
    select,
    words,
)

__all__ = ["main"]

NAME = "hermes-memory-archive"


# ==================================================================================================
# Archive files
# ==================================================================================================


FILE_NAME = r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)T\d{6}-(?P<store>USER|MEMORY)-(?P<id>[0-9a-f]{8})"


class Archived(NamedTuple):
    place: Place
    path: Path
    data: bytes
    id: str
    store: Store
    time: str
    reason: str
    note: Note  # It has one entry, unless the owner split it.

    @property
    def text(self) -> str:
        return "\n\n".join(self.note.entries)


def render_archived(store: Store, entry: str, reason: str) -> bytes:
    properties = {
        "store": store.name,
        "id": json.dumps(entry_id(entry)),  # Quoted, or an editor may take 12e45678 for a number.
        "archived": datetime.now().astimezone().isoformat(timespec="seconds"),
    }
    if reason:
        properties["reason"] = json.dumps(reason, ensure_ascii=False)
    return Page.render("archive", properties, f"## Entry\n{Note.markdown_of(entry)}")


def read_archived(place: Place, path: Path) -> Archived:
    """Read one archive file. Its name stands in for properties that the owner removed."""
    data = read_vault_file(path) or b""
    page, properties = Page.parse(data, path), {}
    if named := re.match(FILE_NAME, path.name):
        day = "-".join(named.group("y", "m", "d"))
        properties = {"store": named["store"], "id": named["id"], "archived": day}
    properties.update(page.properties())
    store, key = Store.named(properties.get("store", ""), MEMORIES), properties.get("id", "")
    if not store or not key:
        raise SyncError(path, "names no store or no id", "Put back its store and id properties.")
    text = page.body.strip().removeprefix("## Entry\n")  # Unedited, it is the entry as it stands.
    note = store.parse_note(page, path, Known([text]) if entry_id(text) == key else None)
    if not note.entries:
        raise SyncError(path, "holds no entry", "Put the text under an Entry heading.")
    when, reason = properties.get("archived", ""), properties.get("reason", "")
    return Archived(place, path, data, key.lower(), store, when, reason, note)


def read_archive(place: Place, stores: Sequence[Store], report: Report) -> list[Archived]:
    """Return the archive, newest first. A damaged file is named and skipped."""
    place.require_folder()
    found = []
    names = sorted(os.listdir(place.archive)) if place.archive.exists() else []
    for listed in names:
        name = re.sub(r"^\.(.*)\.icloud$", r"\1", listed) if listed[0] == "." else listed
        try:
            if name.lower().endswith(".md") and name[0] != ".":
                found.append(read_archived(place, place.archive / name))
        except (SyncError, OSError) as error:
            report.point_out(f"Skipped {SyncError.of(error)}")
    return sorted((a for a in found if a.store in stores), key=lambda a: a.time)[::-1]


# ==================================================================================================
# archive and promote
# ==================================================================================================


def hand_over(command: str, place: Place, store: Store, entry: str) -> None:
    """Give an entry on stdin to the owner's long-term store. Raises if that fails."""
    key = entry_id(entry)
    environment = {
        **os.environ,
        "HERMES_HOME": str(place.profile.home),
        "HERMES_ARCHIVE_PROFILE": place.profile.name,
        "HERMES_ARCHIVE_STORE": store.name,
        "HERMES_ARCHIVE_ID": key,
    }
    result = run_process(command, "--pipe", entry.encode(), shell=True, env=environment)
    if result.code:
        cause = f"the command failed on {key} ({result.complaint}), so nothing was archived"
        raise SyncError("--pipe", cause, "Mend the command, then run again.")


def write_archived(transaction: Transaction, store: Store, entry: str, reason: str) -> Path:
    data, seconds = render_archived(store, entry, reason), time.time()
    while True:
        name = f"{datetime.fromtimestamp(seconds):%Y%m%dT%H%M%S}-{store}-{entry_id(entry)}.md"
        path = transaction.place.archive / name
        if not path.exists() and transaction.committer.replace(path, None, data):
            return path
        seconds += 1


def archive_command(options: argparse.Namespace) -> Report:
    place, store, report = Selection.of(options).one_place(), options.store, Report()
    place.require_folder()
    hermes = place.compare(store).hermes
    reason = " ".join((options.reason or "").split())
    entries = dict.fromkeys(select(hermes, text, place.label(store)) for text in options.text)
    with report.guard(), Transaction.between_syncs(place, store, report) as transaction:
        if repo := transaction.committer.repo:
            place.require_encryption(repo, with_archive=True)
        if options.pipe:
            for entry in entries:
                hand_over(options.pipe, place, store, entry)
        archive = read_archive(place, [store], Report())  # An interrupted run may have left some.
        left = {a.text: a.path for a in archive if a.id == entry_id(a.text) and a.reason == reason}
        paths = {e: left.get(e) or write_archived(transaction, store, e, reason) for e in entries}
        after = transaction.change(store, Move(out=entries), files=paths.values()).after
        for entry, path in paths.items():
            report.info(f"Archived as {entry_id(entry)}: {path}")
        report.info(f"{store} is {int(after.percent)}% full ({after.used:,} of {after.limit:,}).")
    return report.conclude("Hermes no longer held that.")


def find_archived(place: Place, store: Store, key: str) -> Archived:
    """Return the file with this id, or of several the newest."""
    damage = Report()
    for archived in read_archive(place, [store], damage):
        if key.lower() in (archived.id, archived.path.stem.lower()):
            return archived
    skipped = "".join(f"\n{notice.text}" for notice in damage.notices)
    remedy = f"See the ids with: {place.command('list', store, program=NAME)}{skipped}"
    raise SyncError(place.archive, f"has no readable {store} entry with the id {key}", remedy)


def promote_command(options: argparse.Namespace) -> Report:
    place, store, report = Selection.of(options).one_place(), options.store, Report()
    archived = find_archived(place, store, options.id)
    path, request = archived.path, Move(add=archived.note, trust=options.trust)
    with report.guard(), Transaction.between_syncs(place, store, report) as transaction:
        transaction.committer.preserve(path, archived.data)
        plan = transaction.change(store, request, if_held="It stays in the archive.")
        if not plan.verdict.held and not transaction.committer.replace(path, archived.data, None):
            report.point_out(f"{path} was edited meanwhile, so it stays.")
    return report.conclude("Hermes already holds that, so it only left the archive.")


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
    runs = re.findall(f"[{UNSPACED}]+", phrase)
    pairs = [run[index : index + 2] for run in runs for index in range(max(len(run) - 1, 1))]
    spaced = re.sub(f"[{UNSPACED}]", " ", phrase).split()
    return list(dict.fromkeys(pairs + [word.strip(".,;:!?\"'()") or word for word in spaced]))


def listing(found: list[Archived], report: Report, if_nothing: str) -> Report:
    rows = []
    for archived in found:
        label = archived.place.label(archived.store)
        reason = f"  ({archived.reason})" if archived.reason else ""
        report.lines.append(f"{archived.id}  {label}  {archived.time[:10]}{reason}")
        report.lines.append("    " + archived.text.replace("\n", "\n    "))
        rows.append({
            "id": archived.id,
            "profile": archived.place.profile.name,
            "store": archived.store.name,
            "archived": archived.time,
            "reason": archived.reason,
            "text": archived.text,
            "file": str(archived.path),
        })  # fmt: skip
    if not found and not report.errors:
        report.lines.append(if_nothing)
    report.data["entries"] = rows
    return report


def all_archived(selection: Selection, stores: Sequence[Store], report: Report) -> list[Archived]:
    archives = report.each(selection.places(report), lambda p: read_archive(p, stores, report))
    return [archived for archive in archives for archived in archive]


def list_command(options: argparse.Namespace) -> Report:
    report, stores = Report(), Store.chosen(options.store, MEMORIES)
    found = all_archived(Selection.of(options), stores, report)
    return listing(found, report, "The archive is empty.")


def search_command(options: argparse.Namespace) -> Report:
    stores, text = Store.split_off(options.words, MEMORIES)
    if not text:  # A lone "user" is the text to find.
        stores, text = MEMORIES, " ".join(options.words)
    phrase = fold(text)
    report, ranked = Report(), []
    terms = search_terms(phrase)
    for archived in all_archived(Selection.of(options), stores, report):
        if rank := relevance(phrase, terms, fold(f"{archived.text} {archived.reason}")):
            ranked.append((rank, archived))
    ranked.sort(key=lambda ranking: ranking[0], reverse=True)
    found = [archived for _, archived in ranked]
    return listing(found, report, f'Nothing in the archive matches "{text}".')


# ==================================================================================================
# suggest
# ==================================================================================================

STEP = r"""(?xim)
    (?:^|\s) (?: step[ ]\d | \d[.)][ ] )  # Step 1, 1. or 1)
    | \bthen\b | && | -> | →
"""
LONG_UNCHANGED_DAYS = 60
COMPARED = 16  # The longest entries with each word. More would make a large store slow.


def near_duplicates(entries: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each entry that mostly repeats a longer one, which itself is not yielded."""
    bags = {entry: words(entry) for entry in entries}
    holders: dict[str, list[str]] = {}
    for entry in sorted(entries, key=len, reverse=True):
        bag = bags[entry]
        others = (other for word in sorted(bag) for other in holders.get(word, [])[:COMPARED])
        twin = next(
            (o for o in dict.fromkeys(others) if len(bag & bags[o]) >= 0.8 * len(bag)), None
        )
        if twin:
            yield entry, twin
        else:
            for word in bag:
                holders.setdefault(word, []).append(entry)


def is_procedure(entry: str) -> bool:
    steps = re.findall(STEP, entry)
    return len(steps) >= 3 or "```" in entry


def days_unchanged(place: Place, store: Store) -> dict[str, int]:
    """Return the age of each entry's present wording, as far as git knows it."""
    days: dict[str, int] = {}
    with suppress(SyncError):
        for event in place.history([store]).events():
            for entry in event.change.new:
                days.setdefault(entry, int((time.time() - event.version.seconds) // 86400))
    return days


def candidates(place: Place, sides: Comparison) -> dict[str, str]:
    """Return every entry with a reason to move it, the best reasons first."""
    staying = set(sides.merged)  # What the owner is editing comes last.
    entries = [entry for entry in sides.hermes if entry in staying]
    largest, days = sorted(entries, key=len, reverse=True), days_unchanged(place, sides.store)
    reasons = [
        (entry, f"near duplicate of {entry_id(twin)}") for entry, twin in near_duplicates(entries)
    ]
    reasons += [(e, "procedure that belongs in a skill") for e in largest if is_procedure(e)]
    oldest = sorted(
        (e for e in largest if days.get(e, 0) >= LONG_UNCHANGED_DAYS), key=lambda e: -days[e]
    )
    reasons += [(entry, f"long unchanged ({days[entry]} days)") for entry in oldest]
    reasons += [(entry, "large") for entry in largest + sorted(sides.hermes, key=lambda e: -len(e))]
    best: dict[str, str] = {}
    for entry, reason in reasons:
        best.setdefault(entry, reason)
    return best


def choose(sides: Comparison, reasons: dict[str, str], excess: int) -> list[str]:
    """Return entries that free `excess` characters, and of which none could be spared."""
    chosen, frees = [], {entry: sides.store.size([entry, ""]) for entry in reasons}
    for entry, reason in reasons.items():
        if excess > 0:
            if reason == "large":  # The last to go need be no larger than it has to be.
                enough = [e for e in reasons if e not in chosen and frees[e] >= excess]
                entry = min(enough, key=len, default=entry)
            chosen.append(entry)
            excess -= frees[entry]
    for entry in chosen[::-1]:
        if excess + frees[entry] <= 0:
            chosen.remove(entry)
            excess += frees[entry]
    return chosen


def suggest_command(options: argparse.Namespace) -> Report:
    report, rows, commands = Report(), [], []

    def suggest(place: Place, sides: Comparison) -> Iterator[str]:
        store, used, limit = sides.store, sides.used, sides.limit
        standing = f"{place.label(store)} is {int(sides.percent)}% full ({used:,} of {limit:,})"
        excess = used - int(limit * options.target / 100)
        if excess <= 0:
            yield f"{standing}: nothing needs to move."
            return
        reasons = candidates(place, sides)
        chosen = choose(sides, reasons, excess)
        after = 100 * store.size(set(sides.hermes) - set(chosen)) // limit
        yield f"{standing}. Moving {count(len(chosen), 'entry')} takes it to {after}%:"
        for entry in chosen:
            yield f"  {entry_id(entry)}  {count(len(entry), 'character')}, {reasons[entry]}"
            yield f"    {excerpt(entry)}"
            row = {"id": entry_id(entry), "profile": place.profile.name, "store": store.name}
            rows.append({**row, "chars": len(entry), "reason": reasons[entry], "text": entry})
        commands.append(place.command("archive", store, *map(entry_id, chosen), program=NAME))
        yield f"To move them, run:\n  {commands[-1]}"

    for place in Selection.of(options).places(report):
        for sides in report.each(Store.chosen(options.store, MEMORIES), place.compare):
            report.lines += suggest(place, sides)
    report.data = {"entries": rows, "commands": commands}
    return report


# ==================================================================================================
# The command line
# ==================================================================================================

STORE, ANY_STORE = Option.store(MEMORIES), Option.store(MEMORIES, nargs="?")
TARGET = "fullness to get down to, from 1 to 100 (default: 80)"

COMMANDS = {
    "archive": Command(
        archive_command,
        "move entries from memory into the archive",
        [
            STORE,
            Option.value("text", "TEXT", "a unique piece of an entry, or its id", nargs="+"),
            Option.value("--reason", "WHY", "a note to keep with them"),
            Option.value(
                "--pipe", "COMMAND", "a shell command that gets each entry on stdin first"
            ),
        ],
        ['archive USER "old project details"', "archive MEMORY 3f9a1c2e --reason finished"],
    ),
    "search": Command(
        search_command,
        "find archived entries, best match first",
        [Option.value("words", "[STORE] TEXT", "what to find", nargs="+"), Option.json()],
        ['search USER "project"'],
    ),
    "list": Command(
        list_command, "show the archive, newest first", [ANY_STORE, Option.json()], ["list"]
    ),
    "promote": Command(
        promote_command,
        "move an archived entry back into memory",
        [STORE, Option.value("id", "ID", "the id that list and search show"), Option.trust()],
        ["promote USER 3f9a1c2e"],
    ),
    "suggest": Command(
        suggest_command,
        "say what to archive to make room, and change nothing",
        [ANY_STORE, Option.percent("--target", TARGET, default=80), Option.json()],
        ["suggest", "suggest MEMORY --target 70"],
    ),
}
ARCHIVE = Program(NAME, "Make room in Hermes Agent's memory without losing anything.", COMMANDS)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line (by default `sys.argv`), and return its exit code."""
    return ARCHIVE.run(arguments)


if __name__ == "__main__":
    sys.exit(main())

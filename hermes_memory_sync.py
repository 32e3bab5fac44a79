#!/usr/bin/env python3
"""Keep Hermes Agent's memory in an Obsidian vault, with history, and bring the owner's edits back.

Each memory file has a note in the vault. The note's `revision` names, in our records, what Hermes
held when the note was written. That is the base of a three-way merge on whole entries, so every
difference belongs to the agent or to the owner, and neither overwrites the other.

There is no recovery code. A run may be killed at any instant because:

1. Every file is replaced atomically.
2. A revision is recorded before a note names it. An unknown revision merges as the union.
3. A memory file is replaced only after a backup, a note only once git or a backup has its text.
4. Hermes is written before the note, so a half-done import reads as one change made on both sides.
5. What to commit, and in whose name, is read from the files and not remembered by the run.

Each section uses only those above it, but for `init` and `demo`, which run whole command lines.

Part of hermes-memory-sync (MIT licence).
"""

from __future__ import annotations

import argparse
import errno
import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import stat
import subprocess
import sys
import time
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime, timedelta
from enum import Enum
from functools import cached_property, lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TextIO, TypeVar

__all__ = ["main", "merge"]
__version__ = "1.0.0"


# ==================================================================================================
# Errors
# ==================================================================================================


class SyncError(Exception):
    """An expected failure: the file (and line), the cause and the remedy."""

    def __init__(self, where: object, cause: str, remedy: str) -> None:
        super().__init__(f"{where}: {cause}. {remedy}")
        self.where, self.cause, self.remedy = str(where), cause, remedy


class UsageError(Exception):
    """A command line that argparse accepts but that makes no sense."""


def explain(error: SyncError | OSError, where: object = "") -> SyncError:
    """Return the error with a remedy."""
    if isinstance(error, SyncError):
        return error
    remedies: dict[int | None, str] = {
        errno.ENOSPC: "Free some disk space, then run again.",
        errno.EROFS: "Mount it for writing, then run again.",
        errno.EACCES: "Check its owner and permissions, then run again.",
        errno.EPERM: "Check its permissions (macOS: Full Disk Access), then run again.",
    }
    remedy = remedies.get(error.errno, "Check the file and its disk, then run again.")
    return SyncError(where or error.filename or "system", error.strerror or str(error), remedy)


# ==================================================================================================
# Text
# ==================================================================================================

# Scripts written without spaces, in which each character counts as a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
UNSTROKED = str.maketrans("\u0111\u0142\u00f8\u0131", "dloi")  # Unicode does not decompose these.


def decode(data: bytes, where: object, encoding: str = "", errors: str = "strict") -> str:
    """Return the text with `\\n` line ends and no BOM. Without `encoding`, a BOM may say UTF-16."""
    encoding = encoding or ("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"holds bytes that are not {encoding.upper()} text"
        raise SyncError(f"{where}:{line}", cause, "Save it as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def glance(data: bytes | None) -> str:
    """Like `decode`, for text in which a bad byte does no harm."""
    return decode(data or b"", "", errors="replace")


def digest(value: object, length: int = 16) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return hashlib.sha256(data).hexdigest()[:length]


def unique(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


@lru_cache(maxsize=2**15)
def words(text: str) -> frozenset[str]:
    pattern = r"\w+" if text.isascii() else rf"[{UNSPACED}]|[^\W{UNSPACED}]+"
    return frozenset(re.findall(pattern, text.casefold()))


def fold(text: str) -> str:
    """Return the text as a search sees it: without case, accents or line breaks."""
    if not text.isascii():
        plain = unicodedata.normalize("NFKD", text).casefold()
        plain = re.sub("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]", "", plain)
        text = unicodedata.normalize("NFC", plain).translate(UNSTROKED)
    return " ".join(text.lower().split())


def count(number: int, noun: str) -> str:
    """Return `1 entry`, `2 entries`, `3 edits`."""
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def excerpt(text: str, width: int = 100) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 3] + "..."


def line_number(text: str, offset: int, first_line: int = 1) -> int:
    return first_line + text.count("\n", 0, offset)


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now() if seconds is None else datetime.fromtimestamp(seconds)
    return moment.astimezone().isoformat(timespec="seconds")


# ==================================================================================================
# The memory file
# ==================================================================================================

SOUL = "SOUL"
MEMORIES = ("USER", "MEMORY")
STORES = (*MEMORIES, SOUL)
DELIMITER = "\n§\n"


def parse_memory(store: str, data: bytes | None, where: object) -> list[str]:
    """Return the entries that Hermes sees, less a leading BOM. All of SOUL.md is one entry."""
    text = decode(data or b"", where, "utf-8")
    pieces = [text] if store == SOUL else re.split(DELIMITER, text)
    return unique(filter(None, map(str.strip, pieces)))


def render_memory(store: str, entries: Sequence[str]) -> bytes:
    return (DELIMITER.join(entries) + ("\n" if store == SOUL and entries else "")).encode()


def cost(entries: Iterable[str]) -> int:
    """Return the room that these entries take, each with one delimiter."""
    return sum(len(entry) + len(DELIMITER) for entry in entries)


def size(entries: Iterable[str]) -> int:
    """Return the characters that Hermes counts against the limit."""
    return max(cost(entries) - len(DELIMITER), 0)


def entry_id(entry: str) -> str:
    return digest(entry.encode(), 8)


# ==================================================================================================
# Settings files: the little of YAML and dotenv that we need
# ==================================================================================================

DOUBLE_QUOTED, SINGLE_QUOTED = r'"(?:[^"\\]|\\[\s\S])*"', r"'(?:[^']|'')*'"
YAML_KEY = re.compile(r"""["']?([\w<][\w<. -]{0,80}?)["']?[ \t]{0,80}:(?:[ \t]|$)""")
ESCAPES = dict(zip("abfnrtv\\\"'", "\a\b\f\n\r\t\v\\\"'"))


def yaml_lines(raw: str) -> list[str]:
    """Return the lines that are neither blank nor comments."""
    return [line for line in raw.split("\n") if line.lstrip()[:1] not in ("", "#")]


def yaml_bare(raw: str) -> str:
    """Return a value on one line, without comments but with its quotes."""
    lines = (re.split(r"\s#", line, maxsplit=1)[0].strip() for line in yaml_lines(raw))
    return " ".join(lines)


def yaml_flow(raw: str) -> list[str]:
    """Return the items of `{a: 1, b: 2}` or `[a, b]`."""
    items, depth = [""], 0
    for token in re.findall(rf"{DOUBLE_QUOTED}|{SINGLE_QUOTED}|\s#.*|[\s\S]", raw):
        depth -= token in ("]", "}")
        if token == "," and depth == 1:
            items.append("")
        elif depth > 0 and not re.match(r"\s#", token):
            items[-1] += token
        depth += token in ("[", "{")
    return [item.strip() for item in items if item.strip()]


@lru_cache(maxsize=16)
def yaml_map(raw: str) -> Mapping[str, str]:
    """Return the keys of one mapping, each with its value unparsed. The last duplicate wins."""
    lines = [line for line in yaml_lines(raw) if not re.match(r"---|\s*&\w+\s*$", line)]
    if lines and lines[0].lstrip().startswith("{"):
        lines = [item.replace('":', '": ', 1) for item in yaml_flow("\n".join(lines))]
    indent = len(lines[0]) - len(lines[0].lstrip()) if lines else 0
    values: dict[str, list[str]] = {}
    value: list[str] = []
    for line in lines:
        key = None if line[:indent].strip() else YAML_KEY.match(line, indent)
        if key:
            value = values[key[1]] = [line[key.end() :]]
        else:
            value.append(line)
    return {name: "\n".join(parts) for name, parts in values.items()}


def yaml_escape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16) % 0x110000) if len(code) > 1 else ESCAPES.get(code, code)


def yaml_text(raw: str) -> str:
    """Return a plain, quoted, folded or literal value as one line of text."""
    raw = raw.strip()
    if raw[:1] in ("|", ">"):
        return " ".join(raw.partition("\n")[2].split())
    quoted = raw[:1] in ('"', "'") and re.match(f"{DOUBLE_QUOTED}|{SINGLE_QUOTED}", raw)
    if not quoted or yaml_bare(raw[quoted.end() :]):
        return yaml_bare(raw)
    text = " ".join(map(str.strip, re.sub(r"\\\n\s*", "", quoted[0][1:-1]).split("\n")))
    if raw[0] == "'":
        return text.replace("''", "'")
    return re.sub(r"\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8}|.)", yaml_escape, text)


def yaml_list(raw: str) -> list[str]:
    """Return a block list, a flow list or a lone value as a list of texts."""
    flow = yaml_bare(raw).startswith("[")
    items = yaml_flow(raw) if flow else re.split(r"(?m)^[ \t]*- ", raw)
    return [text for text in map(yaml_text, items) if text not in ("", "null", "~")]


def dotenv_value(raw: str) -> str:
    if raw[:1] not in ("'", '"'):
        return re.split(r"\s#", raw, maxsplit=1)[0].rstrip()
    escape = r"\\([\\'])" if raw[0] == "'" else r"""\\([\\'"abfnrtv])"""
    return re.sub(escape, lambda match: ESCAPES[match[1]], raw[1:-1])


def read_dotenv(text: str, wanted: str, where: object, environment: dict[str, str]) -> str:
    """Return one value as python-dotenv reads it, or "". No message shows any of the file."""
    if wanted not in text.upper():
        return ""
    value = rf"""({DOUBLE_QUOTED}|'(?:[^'\\]|\\[\s\S])*')[ \t]*(?:#.*)?$|((?![ \t"']).*)"""
    setting = rf"(?m)^[ \t]*(?:export[ \t]+)?'?([\w.-]+)'?(?:[ \t]*=[ \t]*(?:{value}))?"
    values: dict[str, str] = {}

    def variable(match: re.Match[str]) -> str:
        return values.get(match[1], environment.get(match[1], match[2] or ""))

    for match in re.finditer(setting, text):
        raw = match[2] or match[3]
        if raw is not None:
            values[match[1]] = re.sub(r"\$\{(\w*)(?::-([^}$]*|\$))?\}", variable, dotenv_value(raw))
        if match[1].upper() == wanted and (raw is None or match[1] != wanted):
            line = line_number(text, match.start())
            cause = f"Hermes cannot read this line as {wanted}"
            raise SyncError(f"{where}:{line}", cause, f"Write {wanted}='...'")
    return values.get(wanted, "")


def dotenv_line(key: str, value: str) -> str:
    """Return the line that `read_dotenv` and Hermes read back as this value."""
    quote = '"' if "'" in value else "'"
    escaped = re.sub(rf"[\\{quote}]", r"\\\g<0>", value).replace("${", "${:-$}{")
    return f"{key}={quote}{escaped}{quote}"


# ==================================================================================================
# Changes: how one list of entries became another
# ==================================================================================================

# A word that more removed entries share says nothing about which of them was edited. The cap also
# keeps matching linear on thousands of near-identical entries.
RARE = 16


class Change(NamedTuple):
    """An addition (no `old`), a removal (no `new`) or an edit, which may split or join entries."""

    old: tuple[str, ...]
    new: tuple[str, ...]

    @property
    def kind(self) -> str:
        return "edited" if self.old and self.new else "added" if self.new else "removed"

    @property
    def growth(self) -> int:
        return cost(self.new) - cost(self.old)

    @property
    def gist(self) -> str:
        return excerpt(" / ".join(self.new or self.old))


def alike(one: frozenset[str], other: frozenset[str]) -> bool:
    """Tell whether most words of the shorter text are in the longer one."""
    return 2 * len(one & other) > min(len(one), len(other))


def likely_edits(removed: Sequence[str], added: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of a removed and an added entry that are alike, the closest first."""
    holders = defaultdict(list)
    for old in removed:
        for word in words(old):
            holders[word].append(old)
    rare = {word for word, olds in holders.items() if len(olds) <= RARE}
    scored = []
    for new in added:
        votes = Counter(old for word in sorted(words(new) & rare) for old in holders[word])
        for old, _ in votes.most_common(RARE):
            if alike(words(old), words(new)):
                closeness = len(words(old) & words(new)) / len(words(old) | words(new))
                scored.append((closeness, old, new))
    return [(old, new) for _, old, new in sorted(scored, key=lambda pair: -pair[0])]


@lru_cache(maxsize=4)
def link_by_words(removed: tuple[str, ...], added: tuple[str, ...]) -> dict[str, str]:
    """Map the entries of each edit to one of its removed entries, which stands for the edit.

    A third entry joins an edit only if it accounts for words that the others do not. That tells a
    split or a join from entries that merely resemble each other.
    """
    edit: dict[str, str] = {}
    explained: dict[str, set[str]] = defaultdict(set)
    for old, new in likely_edits(removed, added):
        shared = words(old) & words(new)
        if (old in edit and new in edit) or shared <= explained[old] or shared <= explained[new]:
            continue
        edit[old] = edit[new] = edit.get(old) or edit.get(new) or old
        explained[old] |= shared
        explained[new] |= shared
    return edit


def gaps(entries: Iterable[str], kept: set[str], edit: dict[str, str]) -> dict[str, list[str]]:
    """Group the unmatched entries by the matched one that they follow."""
    groups, anchor = defaultdict(list), ""
    for entry in entries:
        if entry in kept or entry in edit:
            anchor = edit.get(entry, entry)
        else:
            groups[anchor].append(entry)
    return groups


def find_changes(before: Sequence[str], after: Sequence[str]) -> list[Change]:
    """Return what turned `before` into `after`, order aside."""
    if len(before) == len(after) == 1 and before[0] != after[0]:  # As in every edit of SOUL.md.
        return [Change(tuple(before), tuple(after))]
    kept = set(before) & set(after)
    removed = [entry for entry in before if entry not in kept]
    added = [entry for entry in after if entry not in kept]
    edit: dict[str, str] = {}
    if removed and added:
        edit.update(link_by_words(tuple(removed), tuple(added)))
        for step in (1, -1):  # The same place is after the same entry, or else before it.
            vacated = gaps(before[::step], kept, edit)
            for anchor, entries in gaps(after[::step], kept, edit).items():
                for old, new in zip(vacated[anchor], entries):
                    edit[old] = edit[new] = old
    groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, entries in ((1, added), (0, removed)):
        for entry in entries:
            groups[edit.get(entry, entry)][side].append(entry)
    return [Change(tuple(old), tuple(new)) for old, new in groups.values()]


def successors(changes: Iterable[Change]) -> dict[str, str]:
    return {old: change.new[0] for change in changes if change.new for old in change.old}


def origins(changes: Iterable[Change]) -> dict[str, str]:
    return {new: change.old[0] for change in changes if change.old for new in change.new}


def reordered(before: Sequence[str], after: Iterable[str]) -> bool:
    position = {entry: index for index, entry in enumerate(before)}
    order = [position[entry] for entry in after if entry in position]
    return order != sorted(order)


def forgotten(changes: Iterable[Change]) -> list[str]:
    """Return the removed entries that no similar text replaces."""
    lost = []
    for change in (change for change in changes if change.old):
        replacement = words(" ".join(change.new))
        lost += [old for old in change.old if not alike(words(old), replacement)]
    return lost


def is_mass_removal(changes: Iterable[Change], total: int = 0) -> bool:
    """Tell whether at least three entries, and more than half of `total`, are forgotten."""
    lost = len(forgotten(changes))
    return lost >= 3 and 2 * lost > total


def tally(changes: Iterable[Change]) -> str:
    """Return `+1 ~2 -1`."""
    kinds = Counter(change.kind for change in changes)
    signs = {"added": "+", "edited": "~", "removed": "-"}
    return " ".join(f"{sign}{kinds[kind]}" for kind, sign in signs.items() if kinds[kind])


# ==================================================================================================
# The merge
# ==================================================================================================


class Merged(NamedTuple):
    entries: list[str]
    conflicts: list[tuple[str, str]]  # The agent's version and the owner's.


def weave(
    main: Sequence[str], other: Sequence[str], keep: set[str], twins: dict[str, str]
) -> list[str]:
    """Return `keep` in the order of `main`.

    An entry that only `other` has goes before its twin in `main`, or else before what followed it.
    """
    in_main = set(main)
    ahead, anchor = defaultdict(list), ""
    for entry in reversed(other):
        twin = twins.get(entry, entry)
        if twin in in_main:
            anchor = twin
        if entry not in in_main:
            ahead[anchor].append(entry)
    woven = (entry for anchor in (*main, "") for entry in (*reversed(ahead[anchor]), anchor))
    return [entry for entry in woven if entry in keep]


def find_twins(other: Sequence[str], theirs: list[Change], ours: list[Change]) -> dict[str, str]:
    """Map each entry of `other`, which made `theirs`, to the same entry after `ours`."""
    origin, successor = origins(theirs), successors(ours)
    in_base = {entry: origin.get(entry, entry) for entry in other}
    return {entry: successor.get(old, old) for entry, old in in_base.items()}


def find_conflicts(by_agent: list[Change], by_owner: list[Change]) -> list[tuple[str, str]]:
    """Return a pair of versions for each entry that both sides edited, and differently."""
    shared = {new for change in by_agent for new in change.new}
    shared &= {new for change in by_owner for new in change.new}
    agents, owners = (
        successors(Change(c.old, tuple(new for new in c.new if new not in shared)) for c in changes)
        for changes in (by_agent, by_owner)
    )
    return list(dict.fromkeys((agents[old], owners[old]) for old in owners if old in agents))


def merge(base: Sequence[str], hermes: Sequence[str], note: Sequence[str]) -> Merged:
    """Merge two lists of distinct, non-empty entries that both grew from `base`.

    An entry goes only if `base` had it and one side dropped it, so an empty base gives the union.
    Returns the entries, and the pairs among them that are rival edits of one entry.
    """
    if list(note) == list(base):
        return Merged(list(hermes), [])
    if list(hermes) == list(base):
        return Merged(list(note), [])
    keep = ({*hermes, *note} - set(base)) | (set(hermes) & set(note))
    by_agent, by_owner = find_changes(base, hermes), find_changes(base, note)
    if reordered(base, hermes) and not reordered(base, note):
        entries = weave(hermes, note, keep, find_twins(note, by_owner, by_agent))
    else:
        entries = weave(note, hermes, keep, find_twins(hermes, by_agent, by_owner))
    return Merged(entries, find_conflicts(by_agent, by_owner))


# ==================================================================================================
# Admission: which changes Hermes gets
# ==================================================================================================


class Verdict(NamedTuple):
    entries: list[str]  # What Hermes is to hold.
    applied: list[Change]
    held: dict[Change, str]  # With the reason.
    wanted: list[str]  # What Hermes would hold if nothing were held.


def unfit(change: Change, limit: int) -> str:
    """Return why Hermes could not read the new text back, or ""."""
    for entry in change.new:
        if DELIMITER in entry + "\n":
            return "a line holds only §, which Hermes takes for a delimiter. Remove that line"
        if entry.startswith("\ufeff"):
            return "it starts with a byte order mark (U+FEFF). Retype its first word"
        if len(entry) > limit:
            excess = count(len(entry) - limit, "character")
            return f"one entry is over the whole limit of {limit:,}. Cut at least {excess}"
    return ""


def trim(changes: list[Change], room: int) -> list[Change]:
    """Return the changes that do not fit: what shrinks goes first, then edits, then additions."""
    left_out = []
    for change in sorted(changes, key=lambda change: (change.growth > 0, not change.old)):
        if change.growth <= room:
            room -= change.growth
        else:
            left_out.append(change)
    return left_out


def removals_beside(
    hermes: list[str], changes: list[Change], held: Iterable[Change]
) -> set[Change]:
    """Return the removals next to a held edit that only its place ties to an old text.

    Any of them may be the entry that the owner was really editing.
    """
    guessed = {change.old[0] for change in held if change.new and forgotten([change])}
    removals = {change.old[0]: change for change in changes if not change.new}
    rows = (set(row) for _, row in groupby(hermes, lambda e: e in guessed or e in removals))
    return {removals[entry] for row in rows if row & guessed for entry in row - guessed}


def hold_back(
    hermes: list[str], changes: list[Change], limit: int, held: dict[Change, str]
) -> dict[Change, str]:
    """Return `held`, and all else that cannot go in."""
    held = {c: reason for c in changes if (reason := unfit(c, limit) or held.get(c))}
    room = max(limit, size(hermes)) + len(DELIMITER) - cost(hermes)
    excess = cost(hermes) + sum(c.growth for c in changes if c not in held) - len(DELIMITER) - limit
    no_room = f"no room within the limit of {limit:,}. Free {count(excess, 'character')}"
    while True:
        trimmed = dict.fromkeys(trim([c for c in changes if c not in held], room), no_room)
        beside = removals_beside(hermes, changes, {**held, **trimmed}).difference(held)
        if not beside:
            return {**held, **trimmed}
        reason = "the held edit beside it may be meant to replace it"
        held.update({change: reason for change in changes if change in beside})


def admit(
    hermes: list[str], wanted: list[str], changes: list[Change], limit: int, held: dict[Change, str]
) -> Verdict:
    """Take Hermes as near to `wanted` as the limit allows. A held edit leaves its old text."""
    held = hold_back(hermes, changes, limit, held)
    applied = [change for change in changes if change not in held]
    keep = set(hermes).difference(*(c.old for c in applied)).union(*(c.new for c in applied))
    entries = weave(wanted, hermes, keep, successors(changes))
    # An entry that ends in a § line would swallow the delimiter after it, so it has to be last.
    entries.sort(key=lambda entry: entry.endswith("\n§"))
    if parse_memory("", render_memory("", entries), "") != entries:
        reason = "a stray § line or byte order mark in memory would garble it. Edit that out first"
        return Verdict(hermes, [], dict.fromkeys(changes, reason), wanted)
    return Verdict(entries, applied, held, wanted)


# ==================================================================================================
# The note: reading
# ==================================================================================================

HEADING = re.compile(
    r"\s*#{1,6}\s*[*_]{0,2}entry"
    r"(?:[\s#_-]{0,4}\d{1,9}(?:\.\d{1,9})?[a-z]?(?![^\W_])"  # A number, or else ...
    r"|(?:\s+(?:[nx]|new|\?+))?(?=[*_]{0,2}\s*(?:$|[:#^%(]|\.$|[-\u2013\u2014]\s)))"  # ... no word.
    r"[*_]{0,2}(.*)",
    re.IGNORECASE,
)
FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})(.*)")
BLOCK_ID = re.compile(r"(?:^|\s)(\^[A-Za-z0-9-]{6,})\s*$")
CONFLICT_MARKER = re.compile(r"(?:<{7}|>{7}|\|{7})(?: |$)")
OUR_PROPERTY = re.compile(r"""source: *["']?hermes-agent\W*$|revision: *["']?r[0-9a-f]{10}\b""")
# Every line that the patterns above, a rule or a comment could be on. The rest is read in bulk.
MARKUP = re.compile(
    r"(?m)^(?:[^\S\n]*(?:#[^\n]*?(?i:entry)|```|~~~|§|[-*_][^\S\n]*[-*_][^\S\n]*[-*_])"
    r"|[<>|]{7}|source:|revision:|.*?(?:%%|\^[\w-]{6})).*"
)
OUR_KEYS = ("source", "type", "last_synced", "entries", "revision")
OUR_COMMENT = "%% hermes-memory-sync: "


class Block(NamedTuple):
    """An entry, or a piece of one, with what the owner keeps beside it."""

    text: str  # What Hermes gets.
    title: str = ""
    asides: tuple[str, ...] = ()  # Comments and block ids.
    typed: str = ""  # The Markdown, with the asides in their places.


class Note(NamedTuple):
    entries: list[str]
    blocks: list[Block]
    preamble: Block = Block("")
    properties: str = ""
    remarks: int = 0  # How many of our own comments it has.


class Known(frozenset[str]):
    """The entries that a note may be expected to hold."""

    @staticmethod
    def key(text: str) -> str:
        """Return a text less what editors vary: blank space, and how accents are stored."""
        lines = unicodedata.normalize("NFC", text.strip()).replace("\u00a0", " ").split("\n")
        return "\n".join(filter(None, map(str.rstrip, lines)))

    @cached_property
    def variants(self) -> dict[str, list[str]]:
        variants = defaultdict(list)
        for entry in sorted(self):
            variants[self.key(entry)].append(entry)
        return dict(variants)

    def snap(self, blocks: list[Block]) -> list[Block]:
        """Give back its known text to each block that differs from it only as editors do."""
        taken, seen, snapped = {block.text for block in blocks}, set(), []
        for block in blocks:
            text = block.text
            if text and (text not in self or text in seen):
                variants = self.variants.get(self.key(text), [text])
                text = next((entry for entry in variants if entry not in taken), variants[0])
            taken.add(text)
            seen.add(text)
            snapped.append(block if text == block.text else block._replace(text=text))
        return snapped


def mask_code(line: str) -> str:
    """Return the line with its code spans blanked out, at the same length."""
    if "`" not in line:
        return line
    parts = re.split("(`+)", line)
    closer, next_run = {}, dict[str, int]()
    for index in range(len(parts) - 2, 0, -2):
        closer[index] = next_run.get(parts[index], 0)
        next_run[parts[index]] = index
    index = 1
    while index < len(parts):
        end = closer[index]
        if end:
            parts[index : end + 1] = [" " * len(part) for part in parts[index : end + 1]]
        index = (end or index) + 2
    return "".join(parts)


def is_rule(line: str) -> bool:
    marks = "".join(line.split())
    return marks == "§" or (len(marks) >= 3 and marks[0] in "-*_" and not marks.strip(marks[0]))


def close_up(parts: list[str]) -> str:
    """Join the text around comments without the doubled spaces that they would leave."""
    joined = [parts[0]]
    for part in filter(None, parts[1:]):
        if not joined[-1]:
            part = part.lstrip()
        elif part[0] in " \t.,;:!?":
            joined[-1] = joined[-1].rstrip()
        joined.append(part)
    return "".join(joined).rstrip()


def check_conflict_marker(line: str, at: re.Match[str], where: object, first_line: int) -> None:
    if CONFLICT_MARKER.match(line):
        number = line_number(at.string, at.start(), first_line)
        remedy = "Keep the text you want and delete the marker lines."
        raise SyncError(f"{where}:{number}", "holds a conflict marker", remedy)


class BodyReader:
    """Splits the Markdown under the frontmatter into blocks. Raises SyncError on damage.

    With `known` None, as for old versions in git, any closed `verbatim` block is believed.
    """

    def __init__(self, body: str, where: object, first_line: int, known: Known | None) -> None:
        self.body, self.position = body + "\n", 0  # The position is always at the start of a line.
        self.where, self.first_line, self.known = where, first_line, known
        self.remarks = 0

    def read(self) -> list[Block]:
        """Return the text above the first entry, then every entry."""
        sections: list[tuple[Block, list[Block]]] = [(Block(""), [])]
        while markup := MARKUP.search(self.body, self.position):
            sections[-1][1].extend(self.read_plain(markup.start()))
            line, self.position = markup[0], markup.end() + 1
            if heading := HEADING.match(line):
                sections.append((self.read_prose(markup, heading[1]), []))
            elif len(sections) > 1 and is_rule(line):
                sections.append((Block(""), []))
            elif line.startswith(OUR_COMMENT) and line.rstrip().endswith("%%"):
                self.remarks += 1
            elif fence := FENCE.match(line):
                sections[-1][1].append(self.read_fence(markup.start(), fence))
            else:
                sections[-1][1].append(self.read_prose(markup, line))
        sections[-1][1].extend(self.read_plain(len(self.body)))
        return [self.join(title, pieces) for title, pieces in sections]

    @staticmethod
    def join(title: Block, pieces: list[Block]) -> Block:
        if not pieces and not title.typed:
            return title
        text = "\n".join([piece.text for piece in pieces if piece.text or not piece.asides])
        asides = [*title.asides, *(aside for piece in pieces for aside in piece.asides)]
        typed = "\n".join([*title.asides, *(piece.typed for piece in pieces)])
        label = title.text and re.sub(r"^(?=[^\s:])(?![.)] )", " ", title.text.rstrip("# \t"))
        return Block(text.strip(), label, tuple(asides), typed.strip("\n"))

    def number(self, offset: int) -> int:
        return line_number(self.body, offset, self.first_line)

    def check(self, at: re.Match[str], line: str) -> None:
        """Raise if this line of prose is damage."""
        check_conflict_marker(line, at, self.where, self.first_line)
        if OUR_PROPERTY.match(line):
            where = f"{self.where}:{self.number(at.start())}"
            remedy = "Keep one block of properties, at the very top."
            raise SyncError(where, "the frontmatter is doubled", remedy)

    def check_inside(self, what: str, opened: int, end: int) -> None:
        """Raise if the lines from here to `end` show that a fence or comment was not closed."""
        for line in MARKUP.finditer(self.body, self.position, end):
            check_conflict_marker(line[0], line, self.where, self.first_line)
            if HEADING.match(line[0]):
                heading = f"the Entry heading on line {self.number(line.start())}"
                raise self.unclosed(what, opened, heading)
        if end == len(self.body):
            raise self.unclosed(what, opened, "the end of the note")

    def unclosed(self, what: str, opened: int, place: str) -> SyncError:
        cause = f"a {what} is still open at {place}"
        return SyncError(f"{self.where}:{self.number(opened)}", cause, "Close it before that.")

    def read_plain(self, end: int) -> list[Block]:
        """Return the lines from here to `end`, if there are any, as one piece."""
        text = self.body[self.position : end]
        return [Block(text[:-1], "", (), text[:-1])] if text else []

    def read_fence(self, opened: int, fence: re.Match[str]) -> Block:
        closer = rf"(?m)^[^\S\n]*{fence[1][0]}{{{len(fence[1])},}}[^\S\n]*$"
        closing = re.compile(closer).search(self.body, self.position)
        start, end = closing.span() if closing else (len(self.body), len(self.body))
        content = self.body[self.position : start].removesuffix("\n")
        verbatim = fence[2].strip().lower() == "verbatim"
        if not (closing and verbatim and self.believes(content)):
            self.check_inside("code fence", opened, start)
        typed, self.position = self.body[opened:end], end + 1
        return Block(content if verbatim else typed, typed=typed)

    def believes(self, text: str) -> bool:
        return self.known is None or text in self.known or Known.key(text) in self.known.variants

    def read_prose(self, markup: re.Match[str], line: str) -> Block:
        """Read one line, or a heading's title, and the lines that its comments run on to."""
        self.check(markup, line)
        piece = self.read_comments(line) if "%%" in line else Block(line, "", (), line)
        if "^" in piece.text and (block_id := BLOCK_ID.search(piece.text)):
            text = piece.text[: block_id.start()].rstrip()
            return Block(text, "", (block_id[1], *piece.asides), piece.typed)
        return piece

    def read_comments(self, line: str) -> Block:
        """Take the comments out of the line, or the end of one, that has just been read."""
        body, parts, comments = self.body, [], []
        first = offset = position = self.position - 1 - len(line)
        masked = mask_code(line)
        while (found := masked.find("%%", position - offset)) >= 0:
            start = offset + found
            parts.append(body[position:start])
            end = body.find("%%", start + 2)
            if not 0 <= end < self.position:  # It runs on to another line.
                last = body.index("\n", end) if end >= 0 else len(body)
                self.check_inside("%% comment", start, last)
                offset, self.position = body.rindex("\n", 0, end) + 1, last + 1
                masked = mask_code(body[offset:last])
            position = end + 2
            comments.append(body[start:position])
        typed = body[first : self.position - 1]
        text = close_up([*parts, body[position : self.position - 1]]) if comments else line
        return Block(text, "", tuple(comments), typed)


def split_frontmatter(text: str) -> tuple[str | None, str]:
    """Return the properties (None without closed frontmatter) and the rest."""
    opening = re.match(r"\s*---[ \t]*\n", text)
    closing = opening and re.compile(r"(?m)^---[ \t]*$\n?").search(text, opening.end())
    if opening and closing:
        return text[opening.end() : closing.start()], text[closing.end() :]
    return None, text


def read_properties(text: str) -> dict[str, str]:
    properties = yaml_map(split_frontmatter(text)[0] or "")
    return {key.lower(): yaml_text(value) for key, value in properties.items()}


def check_frontmatter(text: str, properties: str | None, where: object) -> None:
    unclosed = SyncError(f"{where}:1", "the frontmatter is not closed", "End it with a --- line.")
    if properties is None and re.match(r"\s*---[ \t]*(\n|$)", text):
        raise unclosed
    for line in MARKUP.finditer(properties or ""):
        if HEADING.match(line[0]):
            raise unclosed
        check_conflict_marker(line[0], line, where, first_line=2)


def parse_soul(body: str, reader: BodyReader, known: Known | None) -> list[Block]:
    """Return the free text as the only entry. Lines that Hermes has are never damage."""
    if known is not None:
        familiar = {line for entry in known for line in entry.split("\n")}
        for line in MARKUP.finditer(body):
            if line[0] not in familiar:
                reader.check(line, line[0])
    return [Block(""), Block(body.strip())]


@lru_cache(maxsize=6)  # One run asks how a store stands several times.
def parse_note(store: str, text: str, where: object, known: Known | None) -> Note:
    """Return the note's entries and all that the owner keeps around them, or raise SyncError."""
    properties, body = split_frontmatter(text)
    check_frontmatter(text, properties, where)
    first_line = line_number(text, len(text) - len(body))
    reader = BodyReader(body, where, first_line, known)
    preamble, *blocks = parse_soul(body, reader, known) if store == SOUL else reader.read()
    if properties is None and ("\0" in text[:4] or not blocks):
        cause = "is not UTF-8 text" if "\0" in text else "has neither frontmatter nor Entry heading"
        remedy = "Mend it, or move it away to have it written again from Hermes."
        raise SyncError(f"{where}:1", cause, remedy)
    if yaml_map(split_frontmatter(preamble.typed)[0] or ""):
        remedy = "Join the two blocks of properties."
        raise SyncError(f"{where}:{first_line}", "the frontmatter is doubled", remedy)
    blocks = known.snap(blocks) if known else blocks
    entries = unique(block.text for block in blocks if block.text)
    return Note(entries, blocks, preamble, properties or "", reader.remarks)


def stray_text(note: Note) -> list[str]:
    """Return the text outside any entry that looks like an attempt to add one."""
    lines = [line for line in note.preamble.text.split("\n") if not is_rule(line)]
    above = [line for line in lines if line.strip()[:1] not in ("", "#", ">")]
    titles = [block.title.strip(":.- ") for block in note.blocks if not block.text]
    return above[:1] + list(filter(None, titles))


# ==================================================================================================
# The note: writing
# ==================================================================================================

# Any other language on a code block may be a plugin's, which Obsidian would run.
INERT_LANGUAGES = re.compile(
    "(ba|z|fi)?sh|shell|console|powershell|py(thon)?|js|ts|(java|type)script|json|ya?ml|toml|ini"
    "|xml|html|css|sql|c|cpp|go|rust|java|ruby|diff|te?xt|md|markdown|dockerfile|make(file)?"
)
EMPTY_HINT = f"{OUR_COMMENT}No entries. To add one, type a heading named Entry, then its text. %%"
CONFLICT_HINT = (
    f"{OUR_COMMENT}conflict. This is your edit, and the agent edited the same entry otherwise. "
    "Delete one version, or import both. %%"
)


def shows_as_typed(entry: str) -> bool:
    """Tell whether a viewer would neither hide, load nor run any of this entry."""
    if entry.count("```") > 99:  # Too many to pair quickly, and a fence around them does no harm.
        return False
    languages = re.findall(r"(?:```|~~~) {0,8}([^\s`~]+)", entry)
    if not all(INERT_LANGUAGES.fullmatch(language.lower()) for language in languages):
        return False
    if re.search(r"<%|`\s{0,8}(\$?=|[A-Z]+\[|dice\b)", entry):
        return False
    unfenced = re.sub(r"(?ms)^```\w*$.*?^```$", "", entry)
    prose = re.sub("(?m)^.*?`.*", lambda line: mask_code(line[0]), unfenced)
    if "`" in prose or "\\`" in entry or "~~~" in entry:
        prose = entry  # Viewers may differ on where code ends, so none of it counts as code.
    return not re.search(
        r"(?m)%%|<[^\s\d=<>-]|!\[|\\[!-/:-@[-`{-~]|^ {0,3}\[[^\]\n]{1,999}\]:", prose
    )


def reads_back(entry: str) -> bool:
    try:
        blocks = BodyReader(f"## Entry\n{entry}", "", 1, Known([])).read()
    except SyncError:
        return False
    return [block.text for block in blocks] == ["", entry]


def render_entry(entry: str) -> str:
    if re.fullmatch(r"\w[^\n\\`~<\[%^:]*", entry) and entry[0] != "_":
        return entry
    if shows_as_typed(entry) and reads_back(entry):
        return entry
    fence = "`" * max(3, max(map(len, re.findall("`+", entry)), default=0) + 1)
    return f"{fence}verbatim\n{entry}\n{fence}"


def render_block(block: Block) -> str:
    if block.asides and block.typed:
        return block.typed
    body, asides = render_entry(block.text) if block.text else "", list(block.asides)
    if asides and asides[0].startswith("^") and body[-1:] not in ("", "`", "~"):
        body += " " + asides.pop(0)
    return "\n".join(filter(None, [body, *asides]))


def arrange(note: Note, entries: list[str]) -> list[Block]:
    """Return blocks for these entries. Titles and asides follow an edit; comments outlive all."""
    annotated = any(block.title or block.asides for block in note.blocks)
    heirs = successors(find_changes(note.entries, entries)) if annotated else {}
    placed = {entry: Block(entry) for entry in entries}
    loose, previous = defaultdict(list), ""
    for block in note.blocks:
        home = block.text if block.text in placed else heirs.get(block.text, "")
        if not home:
            comments = tuple(aside for aside in block.asides if aside.startswith("%%"))
            loose[previous].append(Block("", asides=comments) if block.text else block)
        elif block.text == home and placed[home] == Block(home):
            placed[home] = block
        else:
            _, title, asides, _ = placed[home]
            placed[home] = Block(home, title or block.title, asides + block.asides)
        previous = home or previous
    blocks = loose[""] + [block for entry in entries for block in (placed[entry], *loose[entry])]
    return [block for block in blocks if block.text or block.title or block.asides]


def render_blocks(blocks: list[Block], rivals: Collection[str]) -> str:
    parts, number, separator = [], 1, "\n\n"
    for block in blocks:
        heading = f"## Entry {number}{block.title}" if block.text or block.title else ""
        hint = CONFLICT_HINT if block.text in rivals else ""
        parts += [separator, "\n".join(filter(None, [heading, render_block(block), hint]))]
        number += bool(block.text)
        if heading:  # Above the first heading, a rule would become the owner's text.
            separator = "\n\n---\n\n"
    return "".join(parts[1:])


def render_page(kind: str, properties: dict[str, object], body: str, more: str = "") -> bytes:
    """Return any of our Markdown files: our properties, the owner's (`more`) and the body."""
    ours = {"source": "hermes-agent", "type": kind, **properties}
    frontmatter = "".join(f"{key}: {value}\n" for key, value in ours.items())
    return f"---\n{frontmatter}{more}---\n\n{body}\n".encode(errors="replace")


def render_note(
    store: str, note: Note, entries: list[str], revision: str, rivals: Collection[str], now: str
) -> bytes:
    """Return `note` with these entries. `rivals` get our comment about a conflict."""
    properties: dict[str, object] = {"last_synced": now, "entries": len(entries)}
    if store == SOUL:
        del properties["entries"]
        body = "".join(entries)
    else:
        blocks = render_blocks(arrange(note, entries), rivals)
        body = "\n\n".join(
            filter(None, [note.preamble.typed, blocks, "" if entries else EMPTY_HINT])
        )
    ours = rf"""(?mi)^["']?({"|".join(OUR_KEYS)})["']?[ \t]*:.*\n([ \t].*\n)*"""
    theirs = re.sub(ours, "", note.properties)
    return render_page(store.lower(), {**properties, "revision": revision}, body, theirs)


# ==================================================================================================
# Screening text
# ==================================================================================================

INVISIBLE = (
    "\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u2060\u2062-\u2064\ufeff\u202a-\u202e\u2066-\u2069"
    "\U000e0000-\U000e007f"
)
JOINERS = "\u200c\u200d"  # Hermes blocks these too, but emoji and Persian need them.
CREDENTIALS = (
    r"\b(?:sk-[\w-]{20}|[sr]k_live_\w{16}|gh[pousr]_\w{30}|github_pat_\w{20}|glpat-[\w-]{20}"
    r"|xox[abprs]-[\w-]{10}|AKIA[A-Z\d]{16}|AIza[\w-]{30}|hf_[A-Za-z\d]{30}|\d{8,10}:AA[\w-]{30}"
    r"|eyJ[\w-]{10,200}\.eyJ)[\w-]*"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----"
    r"|://[^\s/:@]{1,99}:[^\s/@$<{]{4,99}@"
    r"|(?i:passw(?:or)?d|passphrase|secret|token|api[ _-]?key)"
    r"[\"'*` ]{0,4}(?:[:=]| is )[\"'*` ]{0,4}"
    r"(?![$<{~/])(?=\S{0,99}\d)(?=\S{0,99}[A-Za-z])\S{7,}"
)


def hidden_text(text: str) -> list[str]:
    """Return what in this text the agent would read and its owner would not see."""
    found = unique(re.findall(f"[{INVISIBLE}{JOINERS}]", text))[:3]
    usual = " (usual in emoji and Persian)"
    reasons = [f"invisible character U+{ord(c):04X}{usual * (c in JOINERS)}" for c in found]
    return reasons + ["HTML comment"] * ("<!--" in text)


def find_credentials(text: str) -> set[str]:
    return set(re.findall(CREDENTIALS, text))


# ==================================================================================================
# Files, locks and processes
# ==================================================================================================

MAX_FILE = 4 * 1024 * 1024
TEMPORARY = ".memory-sync-tmp-"
BACKUPS_KEPT = 50
BACKUP_STAMP = "%Y%m%dT%H%M%S"
HERMES_LOCK_WAIT = 10  # All time limits are in seconds.
TURN_WAIT = 90
INDEX_LOCK_WAIT = 5
PROCESS_LIMIT = 30
SLOW_PROCESS_LIMIT = 90


def read_file(path: Path) -> bytes | None:
    """Return the file's bytes, or None only if it surely does not exist."""
    try:
        status = path.stat()
    except FileNotFoundError:
        if path.is_symlink():
            raise SyncError(path, "links to a missing file", "Mend or remove the link.") from None
        return None
    if not stat.S_ISREG(status.st_mode):
        raise SyncError(path, "is not a regular file", "Move it away.")
    if status.st_size > MAX_FILE:
        raise SyncError(path, "is larger than 4 MiB", "Shorten it, or move it away.")
    return path.read_bytes()


def is_evicted(path: Path) -> bool:
    """Tell whether iCloud or OneDrive left only a placeholder."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return path.with_name(f".{path.name}.icloud").exists()
    dataless, offline = 0x40000000, 0x401000
    attributes = getattr(status, "st_file_attributes", 0)
    return bool(getattr(status, "st_flags", 0) & dataless or attributes & offline)


def read_vault_file(path: Path) -> bytes | None:
    """Like `read_file`, but refuse what only stands in for the file's text."""
    if path.is_symlink():
        raise SyncError(path, "is a symlink", "Replace it with the file itself.")
    if is_evicted(path):
        raise SyncError(path, "was evicted to the cloud", "Download it and keep it on this device.")
    data = read_file(path)
    if data and data.startswith(b"\0GITCRYPT"):
        raise SyncError(
            path, "is locked by git-crypt", "Run git-crypt unlock KEYFILE in the vault."
        )
    return data


def list_folder(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []


def is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0


def inherit_owner(path: Path, model: Path) -> None:
    """Under root, hand a new file to the owner of `model`, or Hermes could not open it."""
    if is_root():
        status = model.stat()
        os.chown(path, status.st_uid, status.st_gid)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        inherit_owner(folder, folder.parent)


def flush_folder(folder: Path) -> None:
    """Make a rename durable, where the file system can."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)


def write_file(
    path: Path, data: bytes, mode: int = 0, unchanged: Callable[[], bool] = lambda: True
) -> bool:
    """Replace a file atomically, through a symlink, keeping its owner and (by default) its mode.

    `unchanged` is asked at the last moment. If it says no, returns False and writes nothing.
    """
    target = path.resolve()
    temporary = target.with_name(f"{TEMPORARY}{os.getpid()}")
    try:
        make_folder(target.parent)
        exists = target.exists()
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(PermissionError):  # FAT and some network shares have no modes or owners.
            temporary.chmod(mode or (stat.S_IMODE(target.stat().st_mode) if exists else 0o600))
            inherit_owner(temporary, target if exists else target.parent)
        if not unchanged():
            return False
        os.replace(temporary, target)
        flush_folder(target.parent)
    except OSError as error:
        raise explain(error, path) from None
    finally:
        with suppress(OSError):
            temporary.unlink()
    return True


def sweep(folders: Iterable[Path]) -> None:
    """Remove the temporary files that a killed run left."""
    for folder in folders:
        for name in list_folder(folder):
            if name.startswith(TEMPORARY):
                (folder / name).unlink(missing_ok=True)


def backups_of(path: Path) -> list[Path]:
    """Return our backups, oldest first. Hermes's own `.bak.<unix seconds>` are not among them."""
    ours = re.compile(re.escape(path.name) + r"\.bak\.\d{8}T\d{6}")
    return [path.with_name(name) for name in list_folder(path.parent) if ours.fullmatch(name)]


def back_up(path: Path, data: bytes) -> Path:
    """Return a backup beside `path` that holds `data`: the newest if it does, else a new one."""
    backups, moment = backups_of(path), datetime.now()
    if backups and read_file(backups[-1]) == data:
        return backups[-1]
    for newest in backups[-1:]:
        with suppress(ValueError, OverflowError):  # Names stay in order, whatever the clock does.
            moment = max(moment, datetime.strptime(newest.suffix[1:], BACKUP_STAMP))
    while (backup := path.with_name(f"{path.name}.bak.{moment:{BACKUP_STAMP}}")).exists():
        moment += timedelta(seconds=1)
    write_file(backup, data)
    for old in backups[: max(len(backups) + 1 - BACKUPS_KEPT, 0)]:
        old.unlink()
    return backup


def try_lock(descriptor: int) -> bool:
    """Take the kind of lock that Hermes takes. Closing the descriptor releases it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


@contextmanager
def holding(descriptor: int, path: Path, holder: str, wait: float) -> Iterator[None]:
    try:
        deadline = time.monotonic() + wait
        while not try_lock(descriptor):
            if time.monotonic() > deadline:
                cause = f"{holder} held this lock for over {wait} s"
                raise SyncError(path, cause, "Run again when it has finished.")
            time.sleep(0.002)
        yield
    finally:
        os.close(descriptor)


def lock_file(path: Path, holder: str, wait: float) -> AbstractContextManager[None]:
    if not path.exists():
        make_folder(path.parent)
        path.touch(0o600)
        inherit_owner(path, path.parent)
    return holding(os.open(path, os.O_RDWR), path, holder, wait)


def lock_folder(folder: Path) -> AbstractContextManager[None]:
    """Take turns on a folder without putting a file in it. Windows and NFS cannot."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError:
        return nullcontext()
    try:
        try_lock(descriptor)
    except OSError:
        os.close(descriptor)
        return nullcontext()
    return holding(descriptor, folder, "another run", TURN_WAIT)


class Finished(NamedTuple):
    code: int
    output: bytes
    errors: bytes

    @property
    def complaint(self) -> str:
        """Return the most telling line that the process printed, less any password in a URL."""
        lines = (self.errors.strip() or self.output.strip()).decode(errors="replace").splitlines()
        telling = [line for line in lines if re.match(r"fatal|error|CONFLICT| ! ", line)]
        line = (telling or lines[-1:] or [f"exit code {self.code}"])[0]
        return re.sub(r"://[^/@\s]*@", "://", excerpt(line, 200)).rstrip(".:")


def run_process(
    command: Sequence[str] | str, label: str, limit: float, stdin: bytes = b"", **options: Any
) -> Finished:
    """Run a program with no terminal to prompt on, and stop it and its children after `limit`."""
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        process = subprocess.Popen(command, start_new_session=True, **pipes, **options)
    except OSError as error:
        remedy = "Check that it is installed and on the PATH."
        raise SyncError(label, f"could not start ({error.strerror})", remedy) from None
    try:
        output, errors = process.communicate(stdin, limit)
    except subprocess.TimeoutExpired:
        remedy = "Run it by hand to see what hangs (a hook, a signing key, the network)."
        raise SyncError(label, f"did not finish in {limit} s", remedy) from None
    finally:
        if process.returncode is None:
            stop(process)
    return Finished(process.returncode, output, errors)


def stop(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)  # Lets git remove its own lock files.
            process.wait(2)
    process.kill()


# ==================================================================================================
# Hermes: homes, profiles and settings
# ==================================================================================================

LIMITS = {"USER": ("user_char_limit", 1375), "MEMORY": ("memory_char_limit", 2200)}
SWITCHES = {"USER": "user_profile_enabled", "MEMORY": "memory_enabled"}
VAULT_KEY, FOLDER_KEY = "OBSIDIAN_VAULT_PATH", "HERMES_SYNC_FOLDER"


def real_home() -> Path:
    """Return the user's home, also where Hermes has pointed HOME at `<hermes home>/home`."""
    home = Path(os.environ.get("HERMES_REAL_HOME") or Path.home())
    if sys.platform != "win32" and home == Path(os.environ.get("HERMES_HOME", "."), "home"):
        import pwd

        with suppress(KeyError):
            return Path(pwd.getpwuid(os.getuid()).pw_dir)
    return home


def expand(text: str) -> Path:
    """Expand a leading `~`, `$HOME` or `${HOME}`. A `$` elsewhere is part of a name."""
    return Path(re.sub(r"^(~|\$HOME|\$\{HOME\})(?=$|[/\\])", lambda _: str(real_home()), text))


class Config:
    """One config.yaml."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = decode(read_file(path) or b"", path, "utf-8")
        if tab := re.search(r"(?m)^\t+[^\s#]", self.text):
            raise self.error(tab[0], "YAML allows no tab as indentation", "Use spaces.")
        self.top = yaml_map(self.text)

    def error(self, near: str, cause: str, remedy: str) -> SyncError:
        line = line_number(self.text, max(self.text.rfind(near), 0))
        return SyncError(f"{self.path}:{line}", cause, remedy)

    def get(self, section: str, key: str) -> str | None:
        """Return a value unparsed. Raises if it seems to be there in a form that we cannot read."""
        raw = self.top.get(section, "")
        values, bare = yaml_map(raw), yaml_bare(raw)
        if key in values:
            return values[key]
        if re.search(rf"\b{key}\b", bare) or "<<" in values or bare.startswith("*"):
            remedy = f"Write it as '{key}: VALUE', indented under '{section}:'."
            raise self.error(key if key in bare else section, f"cannot read {key}", remedy)
        return None


class Profile:
    """One Hermes home: the root, or `<root>/profiles/<name>`."""

    def __init__(self, root: Path, name: str) -> None:
        self.root, self.name = root, name
        self.home = root if name == "default" else root / "profiles" / name
        self.records = self.home / "memory-sync"

    @property
    def needs_naming(self) -> bool:
        """Tell whether a printed command must name this profile, as another may be active."""
        return (self.root / "profiles").is_dir()

    def memory_file(self, store: str) -> Path:
        return self.home / ("SOUL.md" if store == SOUL else f"memories/{store}.md")

    def lock(self, store: str) -> AbstractContextManager[None]:
        """Take Hermes's own lock on a memory file. SOUL.md has none."""
        path = Path(f"{self.memory_file(store)}.lock")
        return nullcontext() if store == SOUL else lock_file(path, "Hermes", HERMES_LOCK_WAIT)

    @cached_property
    def configs(self) -> list[Config]:
        managed = Path(os.environ.get("HERMES_MANAGED_DIR") or "/etc/hermes")
        return [Config(folder / "config.yaml") for folder in (managed, self.home)]

    def option(self, section: str, key: str) -> tuple[Config, str] | None:
        found = ((config, config.get(section, key)) for config in self.configs)
        return next(((config, raw) for config, raw in found if raw is not None), None)

    def limit(self, store: str) -> int:
        if store == SOUL:
            return sys.maxsize
        key, default = LIMITS[store]
        option = self.option("memory", key)
        if option is None:
            return default
        value = yaml_bare(option[1])
        if not re.fullmatch(r"\+?[1-9][0-9_]{0,15}", value):
            remedy = f"Write it like {key}: {default}"
            raise option[0].error(key, f"{key} is not a plain whole number", remedy)
        return int(value.replace("_", ""))

    def flag(self, key: str, default: bool) -> bool:
        option = self.option("memory", key)
        truths = ("true", "yes", "on", "1", "approve", "enabled")
        return yaml_text(option[1]).strip().lower() in truths if option else default

    def enabled(self, store: str) -> bool:
        return store == SOUL or self.flag(SWITCHES[store], True)

    def recorded(self, key: str) -> str:
        """Return a setting from this home's `.env` or `config.yaml`, else from the root's."""
        for home in dict.fromkeys((self.home, self.root)):
            environment = {**os.environ, "HOME": str(real_home())}
            value = read_dotenv(read_env(home / ".env"), key, home / ".env", environment)
            values = [value] if value else yaml_list(Config(home / "config.yaml").top.get(key, ""))
            if values:
                return values[0]
        return ""

    def setting(self, key: str) -> str:
        return os.environ.get(key) or self.recorded(key)


def read_env(path: Path) -> str:
    """Return a `.env` file's text. Like Hermes, mind no NUL or stray byte in it."""
    return glance(read_file(path)).replace("\0", "")


def default_hermes_home() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or real_home() / "AppData/Local") / "hermes"
    return real_home() / ".hermes"


def all_profiles(root: Path) -> list[Profile]:
    names = [name for name in list_folder(root / "profiles") if re.fullmatch(r"[\w-]+", name)]
    profiles = [Profile(root, name) for name in unique(["default", *names])]
    return [profile for profile in profiles if profile.home.is_dir()]


def choose_profile(home: str | None, name: str | None) -> Profile:
    """Choose as Hermes does: the name, a home under `profiles`, `active_profile`, the root."""
    given = home or os.environ.get("HERMES_HOME")
    root = Path(os.path.abspath(expand(given))) if given else default_hermes_home()
    if root.parent.name == "profiles":
        root, name = root.parent.parent, name or root.name
    if not root.is_dir():
        raise SyncError(root, "no Hermes home here", "Pass --hermes-home, or try the demo command.")
    active = root / "active_profile"
    name = (name or decode(read_file(active) or b"", active).strip() or "default").lower()
    profiles = {profile.name: profile for profile in all_profiles(root)}
    if name not in profiles:
        remedy = f"Pass --profile with one of: {', '.join(profiles)}."
        raise SyncError(root / "profiles" / name, "no such profile", remedy)
    return profiles[name]


# ==================================================================================================
# Hermes: its scanner
# ==================================================================================================

NOT_HERMES = 9
ASK_HERMES = f"""
import json, sys
try:
    from tools.threat_patterns import scan_for_threats
except ImportError:
    sys.exit({NOT_HERMES})
question = json.load(sys.stdin)
"""
SCAN = "print(json.dumps([scan_for_threats(text, scope=question[0]) for text in question[1]]))"
PARSE = "import yaml\ntry: yaml.safe_load(question); print(1)\nexcept yaml.YAMLError: print(0)"


def hermes_pythons(root: Path) -> Iterator[str]:
    """Yield the interpreters that may have Hermes installed, the likeliest first."""
    if command := shutil.which("hermes"):
        yield str(Path(command).resolve().with_name("python"))
        with open(command, "rb") as script:
            if shebang := re.match(rb"#!(\S*python[\d.]*)\s", script.readline(500)):
                yield os.fsdecode(shebang[1])
    for folder in ("venv/bin", ".venv/bin", "venv/Scripts"):
        yield str(root / "hermes-agent" / folder / "python")
    yield sys.executable


def ask_hermes(profile: Profile, code: str, question: object) -> Any:
    """Return what `code` prints as JSON under Hermes's own Python, or None if there is none."""
    for python in filter(None, map(shutil.which, hermes_pythons(profile.root))):
        command = [python, "-E", "-B", "-c", "import sys; del sys.path[0]" + ASK_HERMES + code]
        answer = run_process(command, python, PROCESS_LIMIT, json.dumps(question).encode())
        if answer.code == 0:
            return json.loads(answer.output.splitlines()[-1])
        if answer.code != NOT_HERMES:
            cause = f"Hermes's scanner failed ({answer.complaint})"
            raise SyncError(python, cause, "Reinstall Hermes, or pass --trust.")
    return None


@lru_cache(maxsize=1)
def require_valid_yaml(profile: Profile) -> None:
    """Raise if Hermes cannot parse a config.yaml, and so ignores the limits that we read in it."""
    for config in profile.configs:
        if config.text and ask_hermes(profile, PARSE, config.text) == 0:
            cause = "is not valid YAML, so Hermes uses the default limits"
            raise SyncError(config.path, cause, "Mend it: hermes config edit")


def scan(profile: Profile, store: str, texts: Sequence[str]) -> list[list[str]] | None:
    """Return the patterns for which Hermes blocks each text, or None if it cannot be asked."""
    scope = "context" if store == SOUL else "strict"
    found: list[list[str]] | None = ask_hermes(profile, SCAN, [scope, texts])
    return found


class Screen:
    """Says why text should not become the agent's instructions. Each text is scanned once."""

    def __init__(self, profile: Profile, store: str) -> None:
        self.profile, self.store = profile, store
        self.reasons: dict[str, list[str]] = {}

    def learn(self, texts: Iterable[str]) -> None:
        new = [text for text in unique(texts) if text not in self.reasons]
        hits = scan(self.profile, self.store, new) if new else None
        for text, patterns in zip(new, hits or [[]] * len(new)):
            blocked = [f"Hermes would keep it out of the prompt ({p})" for p in sorted(patterns)]
            self.reasons[text] = hidden_text(text) + blocked

    def soul_reasons(self, change: Change) -> list[str]:
        """Return what is wrong with the new lines, alone or together with those that Hermes has."""
        old, new = "".join(change.old), "".join(change.new)
        familiar = set(old.split("\n"))
        added = "\n".join(line for line in new.split("\n") if line not in familiar)
        self.learn([old, new, added])
        reasons = self.reasons[added] + [r for r in self.reasons[new] if r not in self.reasons[old]]
        before, after = ({p.partition("-->")[0] for p in t.split("<!--")[1:]} for t in (old, new))
        return reasons + ["HTML comment"] * bool(after - before)

    def holds(self, changes: list[Change]) -> dict[Change, str]:
        if self.store == SOUL:
            found = {change: self.soul_reasons(change) for change in changes}
        else:
            self.learn(new for change in changes for new in change.new)
            found = {c: [why for new in c.new for why in self.reasons[new]] for c in changes}
        remedy = "Read it, and pass --trust if you mean it"
        return {c: f"{', '.join(unique(why))}. {remedy}" for c, why in found.items() if why}


# ==================================================================================================
# Hermes: skills
# ==================================================================================================

NEVER_SKILLS = re.compile(
    r"\.(hub|archive|git|github|venv|tox|nox|\w+_cache)|venv|node_modules|site-packages|__pycache__"
)
SKILL_SUPPORT = ("references", "templates", "assets", "scripts")


class Skill(NamedTuple):
    name: str
    category: str
    description: str
    origin: str  # bundled, hub or custom
    data: bytes


def read_json(path: Path) -> dict[str, Any]:
    """Return one of Hermes's JSON files, or {} if it does not exist."""
    try:
        value = json.loads(decode(read_file(path) or b"{}", path))
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise SyncError(path, "is not a JSON object", "Mend it, or restore it from a backup.")
    return value


def skill_folders(folder: str, above: tuple[int, ...] = ()) -> Iterator[str]:
    """Yield each folder that holds a SKILL.md, following symlinks but not in circles."""
    inode = os.stat(folder).st_ino
    if inode and inode in above:
        return
    entries = {entry.name: entry for entry in os.scandir(folder)}
    is_skill = "SKILL.md" in entries
    if is_skill:
        yield folder
    for name, entry in sorted(entries.items()):
        if entry.is_dir() and not (
            NEVER_SKILLS.fullmatch(name) or (is_skill and name in SKILL_SUPPORT)
        ):
            yield from skill_folders(entry.path, (*above, inode))


def read_skill(folder: str, top: Path, bundled: set[str], from_hub: set[str]) -> Skill:
    data = read_file(Path(folder, "SKILL.md")) or b""
    properties = yaml_map(split_frontmatter(glance(data[:16384]))[0] or "")
    relative = folder[len(str(top)) + 1 :].replace(os.sep, "/")
    name = yaml_text(properties.get("name", "")) or os.path.basename(folder)
    origin = "hub" if relative in from_hub else "bundled" if name in bundled else "custom"
    description = yaml_text(properties.get("description", ""))
    return Skill(name, relative.rpartition("/")[0], description, origin, data)


def hub_folders(local: Path) -> set[str]:
    installed = read_json(local / ".hub/lock.json").get("installed")
    skills = installed.values() if isinstance(installed, dict) else ()
    return {str(s.get("install_path")).strip("/") for s in skills if isinstance(s, dict)}


def installed_skills(profile: Profile) -> tuple[list[Skill], list[SyncError]]:
    """Return the skills, and what kept us from seeing any others."""
    local = (profile.home / "skills").resolve()
    manifest = glance(read_file(local / ".bundled_manifest"))
    bundled = {line.partition(":")[0].strip() for line in manifest.splitlines()}
    option = profile.option("skills", "external_dirs")
    external = [os.path.expandvars(expand(text)) for text in yaml_list(option[1] if option else "")]
    skills, unseen = [], []
    for top in dict.fromkeys([local, *((profile.home / name).resolve() for name in external)]):
        lists = (bundled, hub_folders(local)) if top == local else (set(), set())
        if top != local and not top.is_dir():
            unseen.append(
                SyncError(top, "is missing", "Mount it, or take it out of external_dirs.")
            )
        for folder in skill_folders(str(top)) if top.is_dir() else ():
            try:
                skills.append(read_skill(folder, top, *lists))
            except (SyncError, OSError) as error:
                unseen.append(explain(error))
    return sorted(skills, key=lambda skill: (skill.category, skill.name.casefold())), unseen


# ==================================================================================================
# Git
# ==================================================================================================

TRAILER = "Hermes-Sync-Source"
LOCKED = b".lock': File exists"
UNIGNORE = "Remove the rule that git check-ignore -v names for it."
INHERITED = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX"
    r"|\w*OBJECT_DIRECTOR\w+|\w+_PATHSPECS)"
)
NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_OPTIONAL_LOCKS": "0",
    "LANGUAGE": "en",
}
UNFINISHED = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}


def git_environment() -> dict[str, str]:
    environment = {key: value for key, value in os.environ.items() if not INHERITED.fullmatch(key)}
    return {**environment, **NO_PROMPTS, "HOME": str(real_home())}


def git_process_options(folder: Path) -> dict[str, Any]:
    """Under root, run git as the folder's owner: it must leave them no files of root's."""
    options: dict[str, Any] = {"cwd": folder, "env": git_environment()}
    status = folder.stat()
    if is_root() and status.st_uid and sys.platform != "win32":
        import pwd

        options.update(user=status.st_uid, group=status.st_gid, extra_groups=[])
        options["env"]["HOME"] = os.devnull
        with suppress(KeyError):
            options["env"]["HOME"] = pwd.getpwuid(status.st_uid).pw_dir
    return options


def nul_joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def is_encrypted(blob: bytes) -> bool:
    marks = (b"\0GITCRYPT", b"age-encryption.org/", b"-----BEGIN AGE ", b"-----BEGIN PGP MESSAGE")
    return blob.startswith(marks)


class Version(NamedTuple):
    """One file, as one commit changed it. A blob of "" is no file."""

    commit: str
    seconds: int
    source: str  # From our trailer, or "".
    path: str
    old: str
    new: str


class Repo:
    """The git repository that holds a vault."""

    def __init__(self, top: Path) -> None:
        self.top, self.git_dir = top, top / ".git"
        self.filters: dict[Path, str] = {}

    @classmethod
    def find(cls, vault: Path) -> Repo | None:
        """Return the vault's own repository, or one above it that already tracks files in it."""
        here = cls(vault)
        found = here.attempt("rev-parse", "--show-toplevel", "--absolute-git-dir")
        if found.code and b"not a git repository (or any" in found.errors:
            return None
        top, git_dir = os.fsdecode(here.checked("rev-parse", found)).splitlines()
        repo = cls(Path(top))
        repo.git_dir = Path(git_dir)
        return repo if repo.top == vault or here.git("ls-files") else None

    @classmethod
    def create(cls, vault: Path) -> Repo:
        repo = cls(vault)
        repo.git("init")
        return repo

    def attempt(
        self, verb: str, *arguments: str, stdin: bytes = b"", slow: bool = False
    ) -> Finished:
        """Run git, waiting briefly where another git holds a lock."""
        command = ["git", *self.overrides(verb), verb, *arguments]
        limit = SLOW_PROCESS_LIMIT if slow else PROCESS_LIMIT
        options = git_process_options(self.top)
        deadline = time.monotonic() + INDEX_LOCK_WAIT
        while True:
            result = run_process(command, f"git {verb}", limit, stdin, **options)
            if not result.code or LOCKED not in result.errors or time.monotonic() > deadline:
                return result
            time.sleep(0.1)

    def checked(self, verb: str, result: Finished) -> bytes:
        if result.code and LOCKED in result.errors:
            remedy = "If no git is running, delete that file."
            raise SyncError(self.git_dir, f"git is locked ({result.complaint})", remedy)
        if result.code:
            cause = f"git {verb} failed ({result.complaint})"
            raise SyncError(self.top, cause, "Mend that, then run again.")
        return result.output

    def git(self, verb: str, *arguments: str, stdin: bytes = b"", slow: bool = False) -> bytes:
        return self.checked(verb, self.attempt(verb, *arguments, stdin=stdin, slow=slow))

    def ask(self, verb: str, *arguments: str) -> str:
        """Return the answer to a question that git answers with exit code 1 for "none"."""
        result = self.attempt(verb, *arguments)
        return "" if result.code == 1 else os.fsdecode(self.checked(verb, result)).strip()

    def overrides(self, verb: str) -> list[str]:
        """Return settings for one call. Unless a filter is `required`, git hides its failure."""
        settings = [f"filter.{name}.required=true" for name in set(self.filters.values()) if name]
        if verb in ("commit", "merge"):
            email = os.environ.get("EMAIL", "hermes-memory-sync@localhost")
            identity = {"user.name": "hermes-memory-sync", "user.email": email}
            settings += [f"{k}={value}" for k, value in identity.items() if not self.config.get(k)]
        return [word for setting in settings for word in ("-c", setting)]

    @cached_property
    def config(self) -> dict[str, str]:
        settings = os.fsdecode(self.git("config", "--list", "-z")).split("\0")
        return {key: value for key, _, value in (line.partition("\n") for line in settings)}

    @cached_property
    def branch(self) -> str:
        """Return the current branch, or "". A repository in reftable format has to be asked."""
        head = os.fsdecode(read_file(self.git_dir / "HEAD") or b"").strip().partition("ref: ")[2]
        head = self.ask("symbolic-ref", "-q", "HEAD") if head.endswith("/.invalid") else head
        return head.removeprefix("refs/heads/")

    def resolve(self, name: str) -> str:
        """Return the short id of a commit, or ""."""
        return self.ask("rev-parse", "-q", "--verify", "--short", f"{name}^{{commit}}")

    def relative(self, path: Path) -> str:
        return path.relative_to(self.top).as_posix()

    def pathspec(self, path: Path) -> str:
        return f":(literal){self.relative(path)}" if path != self.top else "."

    def require_settled(self) -> None:
        """Raise where the work tree may hold old notes."""
        for marker, operation in UNFINISHED.items():
            if (self.git_dir / marker).exists():
                cause = f"a git {operation} is in progress, so the notes may be old"
                raise SyncError(self.top, cause, "Finish or abort it, then run again.")
        if not self.branch:
            cause = "HEAD is detached, so the notes may be old"
            raise SyncError(self.top, cause, "Switch back to a branch (git switch -).")

    def require_filters(self, paths: Collection[Path]) -> None:
        """Learn each file's filter, and raise where one is named but git would skip it."""
        new = [path for path in paths if path not in self.filters]
        if new:
            names = nul_joined(map(self.relative, new))
            found = os.fsdecode(self.git("check-attr", "-z", "--stdin", "filter", stdin=names))
            for path, name in zip(new, found.split("\0")[2::3]):
                self.filters[path] = "" if name in ("unspecified", "unset", "set") else name
        for name in {self.filters[path] for path in paths} - {""}:
            if not any(self.config.get(f"filter.{name}.{key}") for key in ("clean", "process")):
                cause = f"the {name} filter is not set up, so git can neither encrypt nor decrypt"
                remedy = "Run git-crypt unlock KEYFILE." if "git-crypt" in name else "Configure it."
                raise SyncError(self.top, cause, remedy)

    def changed(self, folder: Path) -> dict[Path, str]:
        """Return the two-letter status of each file that differs from HEAD; `!!` if ignored."""
        options = ("--porcelain", "-z", "-uall", "--ignored", "--no-renames")
        lines = os.fsdecode(self.git("status", *options, "--", self.pathspec(folder))).split("\0")
        return {self.top / line[3:]: line[:2] for line in lines if line and line[-1] != "/"}

    def commit(self, paths: list[Path], subject: str, source: str, slow: bool = False) -> bool:
        """Commit these files as they are, and nothing else. Returns False if none differed."""
        self.require_filters(paths)
        names = nul_joined(map(self.relative, paths))
        self.git("update-index", "--add", "--remove", "-z", "--stdin", stdin=names, slow=slow)
        staged = self.git("diff", "--cached", "--name-only", "--no-renames", "-z").split(b"\0")
        differing = sorted(set(staged) & set(names.split(b"\0")) - {b""})
        if differing:
            pathspecs = b"".join(b":(literal)" + name + b"\0" for name in differing)
            message = f"{subject}\n\n{TRAILER}: {source}"
            only = ("--only", "--pathspec-from-file=-", "--pathspec-file-nul")
            try:
                self.git("commit", "-q", "-m", message, *only, stdin=pathspecs, slow=slow)
            except SyncError:  # Or the owner's next commit would take our files along.
                self.attempt("reset", "-q", *only[1:], stdin=pathspecs)
                raise
        return bool(differing)

    def show(self, commit: str, path: Path) -> bytes | None:
        """Return a file as a commit has it, decrypted; None if the commit lacks it."""
        result = self.attempt("cat-file", "--filters", f"{commit}:{self.relative(path)}")
        absent = re.search(rb"not exist|not in '|[Ii]nvalid object name|Not a valid", result.errors)
        return None if result.code and absent else self.checked("cat-file", result)

    def log(self, pretty: str, *arguments: str) -> str:
        """Return `git log`, whatever the owner's settings. A new branch has an empty one."""
        plain = ("--no-show-signature", "--no-color", "--no-follow", "--no-notes")
        result = self.attempt(
            "log", *plain, "--encoding=UTF-8", f"--format={pretty}", *arguments, slow=True
        )
        unborn = result.code and not self.resolve("HEAD")
        return "" if unborn else os.fsdecode(self.checked("log", result))

    def versions(self, paths: Iterable[Path], *arguments: str) -> list[Version]:
        """Return the changes to these files or folders, newest first."""
        pretty = f"%x01%H %ct %(trailers:key={TRAILER},valueonly,separator=%x20)"
        raw = ("--raw", "-z", "--root", "--no-abbrev", "--no-renames")
        walk = ("--full-history", "--date-order", *arguments, "--", *map(self.pathspec, paths))
        versions = []
        for record in self.log(pretty, *raw, *walk).split("\1")[1:]:
            header, *fields = record.split("\0")
            commit, moment, source = header.split(" ", 2)
            for status, path in zip(fields[::2], fields[1::2]):
                old, new = (blob if blob.strip("0") else "" for blob in status.split()[2:4])
                versions.append(Version(commit[:8], int(moment), source.strip(), path, old, new))
        return versions

    def blobs(self, ids: Iterable[str]) -> dict[str, bytes]:
        """Return blobs as they are stored, which under a filter is encrypted."""
        wanted = unique(filter(None, ids))
        request = "".join(f"{blob}\n" for blob in wanted).encode()
        output = self.git("cat-file", "--batch", stdin=request, slow=True)
        blobs, position = {"": b""}, 0
        for blob in wanted:
            start = output.index(b"\n", position) + 1
            header = output[position:start].split()
            length = int(header[2]) if len(header) == 3 else -1
            blobs[blob], position = output[start : start + length], start + length + 1
        return blobs


def merge_lines(base: str, hermes: str, note: str) -> str | None:
    """Merge free text by lines. Returns None where the changes collide."""
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"hermes": hermes, "base": base, "note": note}.items():
            Path(folder, name).write_bytes(f"{text}\n".encode())
        command = ["git", "merge-file", "-p", "hermes", "base", "note"]
        result = run_process(command, "git", PROCESS_LIMIT, cwd=folder, env=git_environment())
    return None if result.code else result.output.decode().strip()


# ==================================================================================================
# Places and their records
# ==================================================================================================

DEFAULT_FOLDER = "_hermes"
FORMAT = 1
REVISIONS_KEPT = 1000
GENERATED_PAGES = ("overview.md", "skills-index.md")


class Record:
    """One JSON file among our records. A missing or damaged one is empty: that loses no entry."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data: dict[str, Any] = {}
        with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
            stored = json.loads(path.read_bytes())
            if stored["format"] == FORMAT and stored["checksum"] == digest(stored["data"]):
                self.data = stored["data"]
        self.saved = digest(self.data)

    def save(self) -> None:
        checksum = digest(self.data)
        if checksum != self.saved:
            stored = {"format": FORMAT, "checksum": checksum, "data": self.data}
            write_file(self.path, json.dumps(stored, ensure_ascii=True).encode())
            self.saved = checksum


class Revision(NamedTuple):
    """What a note's `revision` stands for."""

    base: list[str]  # What Hermes held.
    follows: str = ""  # The place's last revision when this one was made.
    seen: Sequence[str] = ()  # Digests of the entries of each version written or committed.
    dropped: Sequence[str] = ()  # Entries of the base that those versions lacked.
    conflicts: Sequence[Sequence[str]] = ()
    written: str = ""  # Digest of the note as we wrote it ...
    source: str = "agent"  # ... and how to commit that.
    summary: str = ""


class Last(NamedTuple):
    """How the last run left a note."""

    revision: str = ""
    entries: Sequence[str] = ()
    pauses: Sequence[str] = ()  # Why --two-way leaves the store alone.


class Place:
    """One profile's folder in one vault."""

    def __init__(
        self, profile: Profile, vault: Path, folder: str, pins: Sequence[str] = ()
    ) -> None:
        self.profile, self.vault, self.top = profile, vault, vault / folder
        self.pins = pins  # The options with which a printed command finds this place again.
        self.named = profile.name != "default"
        self.folder = self.top / "profiles" / profile.name if self.named else self.top
        self.key = digest(str(self.folder))
        self.revisions = profile.records / "revisions"
        self.record = Record(profile.records / f"place-{self.key}.json")

    def note(self, store: str) -> Path:
        return self.folder / f"{store}.md"

    def label(self, store: str) -> str:
        return f"{self.profile.name}/{store}" if self.named else store

    def last(self, store: str) -> Last:
        return Last(**self.record.data.get(store, {}))

    def set_last(self, store: str, last: Last) -> None:
        self.record.data[store] = last._asdict()
        self.record.save()

    def revision(self, store: str, name: str) -> Revision | None:
        data = is_revision_name(name) and Record(self.revisions / f"{store}-{name}.json").data
        return Revision(**data) if data else None

    def set_revision(self, store: str, name: str, revision: Revision) -> None:
        record = Record(self.revisions / f"{store}-{name}.json")
        record.data = revision._asdict()
        record.save()

    def prune_revisions(self) -> None:
        """Keep the newest, and the last of every place, whichever vault that is in."""
        names = list_folder(self.revisions)
        if len(names) > REVISIONS_KEPT * 1.1:
            places = [Record(path).data for path in self.profile.records.glob("place-*.json")]
            used = {f"{s}-{p[s]['revision']}.json" for p in places for s in STORES if s in p}
            names.sort(key=lambda name: (self.revisions / name).stat().st_mtime_ns)
            for name in set(names[:-REVISIONS_KEPT]) - used:
                (self.revisions / name).unlink()

    def reload(self) -> None:
        """Read the record again: another run may have changed it."""
        self.record = Record(self.record.path)

    def require_vault(self) -> None:
        """Raise if the vault is missing, or is the empty mount point of one that we have synced."""
        if not self.vault.is_dir() or (self.record.data and not list_folder(self.vault)):
            remedy = f"Mount its disk, correct {VAULT_KEY}, or run init to start one."
            raise SyncError(self.vault, "the vault is missing", remedy)

    def require_folder(self) -> None:
        self.require_vault()
        inside = [folder for folder in self.folder.parents if self.vault in folder.parents]
        for folder in (*inside, self.folder, self.folder / "skills", self.folder / "archive"):
            if folder.is_symlink() or (folder / ".git").exists():
                cause = (
                    "is a symlink or a repository of its own, so git cannot commit what is in it"
                )
                raise SyncError(folder, cause, "Make it a plain folder, or use another --folder.")

    def conflict_copies(self) -> list[str]:
        copy = r"(?i)(USER|MEMORY|SOUL)(\W.*conflict.*| \d+| ?\(\d+\)|[ -]+copy.*)\.md"
        return [name for name in list_folder(self.folder) if re.fullmatch(copy, name)]

    def command(self, *arguments: object, name: str = "hermes-memory-sync") -> str:
        """Return a command line that the owner can paste."""
        return shlex.join([*program(name), *map(str, arguments), *self.pins])


def is_revision_name(name: str) -> bool:
    return bool(re.fullmatch(r"r[0-9a-f]{10}", name))


def own_file(*names: str) -> Path | None:
    """Return the first of these files that lies beside the engine."""
    return next(filter(Path.is_file, map(Path(__file__).resolve().with_name, names)), None)


def program(name: str) -> list[str]:
    """Return the words that start one of our two commands on this machine."""
    installed = Path(os.path.abspath(sys.argv[0])).parent / name
    if installed.is_file():
        return [name if shutil.which(name) == str(installed) else str(installed)]
    script = own_file(f"{name}.sh", f"{name}.py", f"{name.replace('-', '_')}.py")
    if script and os.access(script, os.X_OK) and os.name == "posix":
        return [str(script)]
    return [sys.executable, str(script or f"{name}.py")]


def find_vault(profile: Profile, given: str | None) -> Path:
    vault = expand(given or profile.setting(VAULT_KEY) or "~/Documents/Obsidian Vault")
    if not given and not vault.is_absolute():
        cause = f"{vault} is a relative path"
        raise SyncError(VAULT_KEY, cause, "Give the whole path, or start it with ~/.")
    return vault.resolve()


def find_folder(profile: Profile, given: str | None) -> str:
    folder = Path(given or profile.setting(FOLDER_KEY) or DEFAULT_FOLDER)
    if folder.anchor or not folder.parts or {"..", ".git"} & set(folder.parts):
        raise SyncError(folder, "is not a folder inside the vault", "Use a name such as _hermes.")
    return folder.as_posix()


def find_place(profile: Profile, options: argparse.Namespace) -> Place:
    vault, folder = find_vault(profile, options.vault), find_folder(profile, options.folder)
    pins = {
        "--hermes-home": options.hermes_home and str(profile.root),
        "--profile": profile.needs_naming and profile.name,
        "--vault": options.vault and str(vault),
        "--folder": options.folder and folder,
    }
    return Place(profile, vault, folder, [str(x) for pin in pins.items() if pin[1] for x in pin])


def agent_wrote(profile: Profile, store: str) -> float | None:
    """Return when the agent last wrote a store. Our own writes do not count."""
    path = profile.memory_file(store)
    data = read_file(path)
    ours = Record(profile.records / "writes.json").data.get(store)
    if data is None:
        return None
    moment: float | None = path.stat().st_mtime
    return ours["agent"] if ours and ours["digest"] == digest(data) else moment


def write_memory(profile: Profile, store: str, old: bytes | None, new: bytes) -> Path:
    """Replace a memory file, whose lock the caller holds. Returns the backup of `old`."""
    path = profile.memory_file(store)
    backup = back_up(path, old or b"")
    writes = Record(profile.records / "writes.json")
    writes.data[store] = {"digest": digest(new), "agent": agent_wrote(profile, store)}
    writes.save()
    if not write_file(path, new, unchanged=lambda: read_file(path) == old):
        raise SyncError(path, "was changed meanwhile, without Hermes's lock", "Run again.")
    return backup


# ==================================================================================================
# The plan: how one store stands, read without changing anything
# ==================================================================================================


class Age(Enum):
    """How a note relates to our records."""

    NONE = "no note"
    CURRENT = "current"
    UNMARKED = "a note without a revision"
    UNKNOWN = "a note of unknown revision"
    LATE = "an earlier version, edited"
    STALE = "an earlier version, put back"
    ORPHAN = "a missing memory file"


CONFLICT, MASS_REMOVAL, AGENT_REMOVAL = "a conflict", "a mass removal", "the agent's mass removal"
CUT_OFF = "a note cut off in mid-entry"


class Plan:
    """Both sides of a store and their merge. `status`, `diff` and every write start from this.

    `importing` takes an earlier version that was put back as a wish, not as a stale copy.
    """

    def __init__(self, place: Place, store: str, importing: bool = False) -> None:
        self.place, self.store, self.importing = place, store, importing
        self.limit = place.profile.limit(store)
        self.last = place.last(store)
        self.raw = read_file(place.profile.memory_file(store))
        self.hermes = parse_memory(store, self.raw, place.profile.memory_file(store))
        self.read_note()
        self.age = self.find_age()
        self.base, self.owner = self.choose_sides()
        self.collided = False
        merged = self.merge_soul() if store == SOUL else merge(self.base, self.hermes, self.owner)
        self.merged, self.new_conflicts = merged

    def read_note(self) -> None:
        path = self.place.note(self.store)
        self.data = read_vault_file(path)
        self.text = decode(self.data or b"", path)
        self.name = read_properties(self.text).get("revision", "")
        self.revision = self.place.revision(self.store, self.name or self.last.revision)
        base = self.revision.base if self.revision else []
        self.known = Known([*base, *self.hermes, *self.last.entries])
        blank = not self.text.strip()
        self.note = Note([], []) if blank else parse_note(self.store, self.text, path, self.known)

    @cached_property
    def latest(self) -> Revision | None:
        return self.place.revision(self.store, self.last.revision)

    def find_age(self) -> Age:
        if not self.text.strip():
            return Age.NONE
        if self.raw is None and self.note.entries:
            return Age.ORPHAN
        if self.revision is None:
            return Age.UNKNOWN
        if not self.name:
            return Age.UNMARKED
        if self.last.revision in ("", self.name, self.revision.follows):
            return Age.CURRENT
        unchanged = self.latest and digest(self.note.entries) in self.revision.seen
        return Age.STALE if unchanged else Age.LATE

    def choose_sides(self) -> tuple[list[str], list[str]]:
        """Return the base of the merge, and what the owner made of it."""
        if self.age is Age.NONE:
            return self.hermes, self.hermes
        if self.age is Age.ORPHAN or self.revision is None:
            return [], self.note.entries
        if self.age is Age.STALE and self.latest:
            return self.latest.base, self.note.entries if self.importing else [*self.last.entries]
        if self.age is Age.LATE and self.store != SOUL:
            # What that version already lacked, and was put back since, this copy did not remove.
            back = set(self.revision.dropped) & set(self.last.entries)
            return [entry for entry in self.revision.base if entry not in back], self.note.entries
        return self.revision.base, self.note.entries

    def merge_soul(self) -> Merged:
        if self.owner == self.base or (not self.owner and self.hermes != self.base):
            return Merged(self.hermes, [])
        if self.hermes in (self.base, self.owner):
            return Merged(self.owner, [])
        text = merge_lines(*("".join(side) for side in (self.base, self.hermes, self.owner)))
        self.collided = text is None
        return Merged(self.owner if text is None else [text] * bool(text), [])

    @property
    def frozen(self) -> bool:
        """Tell whether the note has to stay as it is until the owner decides."""
        return self.collided or (self.age is Age.ORPHAN and not self.importing)

    @cached_property
    def waiting(self) -> list[Change]:
        """Return the vault's changes that Hermes does not have yet."""
        return find_changes(self.hermes, self.merged)

    @cached_property
    def unsynced(self) -> list[Change]:
        """Return Hermes's changes that the note does not have yet."""
        return find_changes(self.note.entries, self.merged)

    @cached_property
    def reordered(self) -> bool:
        return reordered(self.hermes, (e for e in self.merged if not e.endswith("\n§")))

    @property
    def waiting_count(self) -> int:
        return len(self.waiting) + self.reordered

    @property
    def percent(self) -> float:
        return 100 * size(self.hermes) / self.limit

    def open_conflicts(self, hermes: list[str], note: Merged) -> list[Sequence[str]]:
        """Return the rival versions of which neither has gone, and Hermes does not have both."""
        earlier = [pair for r in (self.revision, self.latest) if r for pair in r.conflicts]
        pairs = dict.fromkeys(map(tuple, [*earlier, *self.new_conflicts, *note.conflicts]))
        in_note, in_hermes = set(note.entries), set(hermes)
        return [pair for pair in pairs if set(pair) <= in_note and not set(pair) <= in_hermes]

    @cached_property
    def conflicts(self) -> list[Sequence[str]]:
        return self.open_conflicts(self.hermes, Merged(self.merged, []))

    @cached_property
    def mass_removal(self) -> bool:
        """Tell whether the vault removes most entries. The agent's additions do not dilute it."""
        if self.store == SOUL:
            return bool(self.hermes and not self.merged)
        return is_mass_removal(self.waiting) and (
            MASS_REMOVAL in self.last.pauses
            or is_mass_removal(self.waiting, len(self.hermes))
            or is_mass_removal(find_changes(self.base, self.owner), len(self.base))
        )

    @cached_property
    def before(self) -> list[str]:
        """Return what Hermes held at the last sync, as far as we know."""
        return self.latest.base if self.latest and self.age is Age.LATE else self.base

    @cached_property
    def agent_mass_removal(self) -> bool:
        """Tell whether the note is about to follow the agent in removing most entries."""
        return is_mass_removal(find_changes(self.before, self.hermes), len(self.before))

    @property
    def cut_off(self) -> bool:
        """Tell whether the note ends in a heading, or in the start of an entry or of markup."""
        gone = self.known.difference(self.note.entries)
        if gone and HEADING.match(self.text.removesuffix("\n").rpartition("\n")[2]):
            return True
        if not self.note.entries or self.note.entries[-1] in self.known:
            return False
        stub = self.note.entries[-1] + "\n" * self.text.endswith("\n")
        return any(f"{entry}\n\n---".startswith(stub) for entry in [*gone, "## Entry"])

    @cached_property
    def pauses(self) -> list[str]:
        """Return why --two-way leaves this store alone, until `import` or nothing waits."""
        if not self.waiting_count:
            return []
        doubts = {
            self.age.value: self.age in (Age.UNMARKED, Age.UNKNOWN, Age.ORPHAN),
            CONFLICT: bool(self.conflicts),
            MASS_REMOVAL: self.mass_removal,
            AGENT_REMOVAL: self.agent_mass_removal,
            CUT_OFF: self.cut_off,
        }
        return unique([*self.last.pauses, *(doubt for doubt, found in doubts.items() if found)])

    def overwritten(self) -> list[Change]:
        """Return the edits that were waiting in the note that a late copy replaced."""
        waited = find_changes(self.latest.base, self.last.entries) if self.latest else []
        merged = set(self.merged)
        return [c for c in waited if not merged.issuperset(c.new) or merged.intersection(c.old)]


# A policy says what Hermes is to hold, given how the store stands.
Policy = Callable[[Plan], Verdict]


def leave(plan: Plan) -> Verdict:
    return Verdict(plan.hermes, [], {}, plan.hermes)


def import_policy(screen: Screen | None, force: bool) -> Policy:
    """Apply the waiting edits. No `screen` is --trust."""

    def decide(plan: Plan) -> Verdict:
        held = screen.holds(plan.waiting) if screen else {}
        if plan.collided and not force:
            reason = "both sides changed the same lines. Pass --force to take the note's text"
            held.update(dict.fromkeys(plan.waiting, reason))
        if plan.mass_removal and not force:
            reason = "the note removes most of this store. Pass --force if you mean it"
            held.update({change: reason for change in plan.waiting if forgotten([change])})
        return admit_to(plan, plan.merged, plan.waiting, held)

    return decide


def plain_import(profile: Profile, store: str) -> Policy:
    """Return the policy of an import that neither trusts nor forces."""
    return import_policy(Screen(profile, store), force=False)


def admit_to(
    plan: Plan, wanted: list[str], changes: list[Change], held: dict[Change, str]
) -> Verdict:
    if plan.store == SOUL:  # Free text has no limit and no delimiter.
        if held:
            return Verdict(plan.hermes, [], held, wanted)
        return Verdict(wanted, changes, {}, wanted)
    room_by_default = max(size(plan.hermes), LIMITS[plan.store][1])
    if min(size(wanted), plan.limit) > room_by_default:
        require_valid_yaml(plan.place.profile)
    return admit(plan.hermes, wanted, changes, plan.limit, held)


def version_policy(version: list[str], screen: Screen | None, keep: bool = False) -> Policy:
    """Make Hermes hold exactly these entries or, with `keep`, these as well as its own."""

    def decide(plan: Plan) -> Verdict:
        wanted = merge([], plan.hermes, version).entries if keep else version
        changes = find_changes(plan.hermes, wanted)
        return admit_to(plan, wanted, changes, screen.holds(changes) if screen else {})

    return decide


def entry_policy(add: Sequence[str], remove: Collection[str], screen: Screen | None) -> Policy:
    """Add and remove these entries, all or none, and change nothing else."""

    def decide(plan: Plan) -> Verdict:
        old = tuple(entry for entry in plan.hermes if entry in remove)
        new = tuple(entry for entry in add if entry not in plan.hermes)
        changes = [Change((entry,), ()) for entry in old] + [Change((), new)] * bool(new)
        wanted = [entry for entry in plan.hermes if entry not in remove] + list(new)
        return admit_to(plan, wanted, changes, screen.holds(changes) if screen else {})

    return decide


# ==================================================================================================
# Notices: what a command has to say
# ==================================================================================================


FILLING, NEARLY_FULL = 90, 98  # Percent of the limit.


class Level(Enum):
    INFO = 0  # Left out under --quiet.
    ADVICE = 1  # An alert, but the command did all that it was asked.
    ATTENTION = 2  # An alert, and exit code 3.
    ERROR = 3


class Notice(NamedTuple):
    level: Level
    text: str  # Quotes no entry, because alerts go to a chat.
    changes: Sequence[Change] = ()  # Shown under the text, but never in an alert.
    key: str = ""  # Tells one alert from the next, where the text does not.
    brief: str = ""  # A shorter form of an error.


class Report:
    """The notices of one command, in order and each once."""

    def __init__(self) -> None:
        self.added: dict[tuple[str, str], Notice] = {}
        self.code: int | None = None  # The exit code without errors, if not the notices' own.

    @property
    def notices(self) -> list[Notice]:
        return list(self.added.values())

    def add(self, *notices: Notice) -> None:
        self.added.update({(notice.text, notice.key): notice for notice in notices})

    def info(self, text: str, key: str = "") -> None:
        self.add(Notice(Level.INFO, text, key=key))

    def error(self, error: SyncError) -> None:
        brief = f"{os.path.basename(error.where)}: {error.cause}. {error.remedy}"
        self.add(Notice(Level.ERROR, str(error), brief=brief))

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Report an expected failure and go on with the next store or profile."""
        try:
            yield
        except (SyncError, OSError) as error:
            self.error(explain(error))

    @property
    def errors(self) -> list[Notice]:
        return [notice for notice in self.notices if notice.level is Level.ERROR]

    def has(self, key: str) -> bool:
        return any(notice.key == key for notice in self.notices)

    @property
    def exit_code(self) -> int:
        attention = any(notice.level is Level.ATTENTION for notice in self.notices)
        return 1 if self.errors else 3 * attention if self.code is None else self.code


def actor(source: str) -> str:
    return {"agent": "by the agent", "vault": "in the vault"}.get(source, f"by {source}")


def about(plan: Plan, level: Level, text: str, changes: Sequence[Change] = ()) -> Notice:
    """Return a notice about one store. As an alert, it is new when its text or entries are."""
    text = f"{plan.place.label(plan.store)}: {text}"
    return Notice(level, text, changes, digest([re.sub(r"\d[\d,]*", "", text), changes]))


def fullness_notice(plan: Plan, warn_at: float) -> Iterator[Notice]:
    if plan.percent >= min(warn_at, NEARLY_FULL) and plan.place.profile.enabled(plan.store):
        used, left = size(plan.hermes), plan.limit - size(plan.hermes)
        room = count(abs(left), "character") + (" left" if left >= 0 else " over")
        suggest = plan.place.command("suggest", plan.store, name="hermes-memory-archive")
        text = (
            f"{int(plan.percent)}% full, {room} ({used:,} of {plan.limit:,}). A full store refuses "
            f"new facts. Raise memory.{LIMITS[plan.store][0]}, or see what to archive: {suggest}"
        )
        passed = NEARLY_FULL if plan.percent >= NEARLY_FULL else warn_at
        yield about(plan, Level.ADVICE, text)._replace(key=f"full {plan.store} {passed:g}")


def credential_notices(plan: Plan) -> Iterator[Notice]:
    for number, entry in enumerate(plan.hermes, 1):
        if found := find_credentials(entry):
            text = (
                f"entry {number} seems to hold a credential, which git will keep. Remove it "
                "from the note, run import, and replace the credential."
            )
            yield about(plan, Level.ADVICE, text)._replace(key=digest(sorted(found)))


def standing_notices(plan: Plan) -> Iterator[Notice]:
    """Yield what needs the owner's decision for as long as it lasts."""
    command, store = plan.place.command, plan.store
    if plan.age is Age.ORPHAN:
        text = "Hermes has no such file, so the note is left alone. To make it from the note: "
        yield about(plan, Level.ATTENTION, text + command("import", store))
    elif plan.collided:
        text = (
            "you and Hermes changed the same lines (see diff). Delete the note to take Hermes's "
            f"text, or take the note's: {command('import', store, '--force')}"
        )
        yield about(plan, Level.ATTENTION, text)._replace(key=digest([plan.hermes, plan.owner]))
    elif plan.mass_removal:
        lost = f"{len(forgotten(plan.waiting))} of {count(len(plan.hermes), 'entry')}"
        text = (
            f"a mass removal is held: the note drops {lost}. Delete the note "
            f"to undo that, or confirm it: {command('import', store, '--force')}"
        )
        yield about(plan, Level.ATTENTION, text)
    for pair in plan.conflicts:
        text = (
            "conflict: you and the agent edited one entry differently. The note keeps both, "
            f"yours second. Delete one or keep both, then run: {command('import', store)}"
        )
        yield about(plan, Level.ATTENTION, text, [Change((), tuple(pair))])


def waiting_notice(plan: Plan) -> Iterator[Notice]:
    if plan.waiting_count and not (plan.frozen or plan.mass_removal or plan.conflicts):
        text = f"{count(plan.waiting_count, 'edit')} waiting in the vault. To apply: "
        yield about(plan, Level.INFO, text + plan.place.command("import", plan.store))


def age_notices(plan: Plan) -> Iterator[Notice]:
    """Yield what the owner should know about the version of the note that we found."""
    if plan.age is Age.NONE and plan.last.revision:
        text = "a deleted or blank note is written again from Hermes, without its waiting edits."
        yield about(plan, Level.INFO, text)
    elif plan.age is Age.UNKNOWN and plan.waiting:
        text = "our records do not know this note's revision, so nothing is removed on either side."
        yield about(plan, Level.INFO, text)
    elif plan.age is Age.STALE and plan.importing:
        yield about(plan, Level.INFO, "the note is an earlier version, and import goes back to it.")
    elif plan.age is Age.LATE and not plan.collided:
        text, lost = "the note was an old copy, edited. Only its edits count.", plan.overwritten()
        if lost:
            text += f" It overwrote {count(len(lost), 'waiting edit')}. To find them: "
            text += plan.place.command("log", plan.store)
        yield about(plan, Level.ATTENTION if lost else Level.ADVICE, text, lost)


def held_notices(plan: Plan, verdict: Verdict, advice: str = "") -> Iterator[Notice]:
    by_reason = defaultdict(list)
    for change, reason in verdict.held.items():
        by_reason[reason].append(change)
    for reason, changes in by_reason.items():
        text = f"{count(len(changes), 'change')} held: {reason}.{advice}"
        yield about(plan, Level.ATTENTION, text, changes)


def applied_notices(plan: Plan, verdict: Verdict, verb: str) -> Iterator[Notice]:
    if verdict.entries != plan.hermes:
        moved = "new order" if reordered(plan.hermes, verdict.entries) else ""
        summary = ", ".join(filter(None, [tally(verdict.applied), moved]))
        yield about(plan, Level.INFO, f"{verb} {summary}", verdict.applied)._replace(key="applied")
    in_hermes = set(verdict.entries)
    for pair in filter(in_hermes.issuperset, plan.conflicts):
        text = "conflict: you and the agent edited one entry differently. Hermes gets both."
        yield about(plan, Level.ATTENTION, text, [Change((), tuple(pair))])


def stray_notices(plan: Plan) -> Iterator[Notice]:
    for stray in stray_text(plan.note):
        text = (
            f'"{excerpt(stray, 50)}" stays in the note and does not reach the agent. '
            "To make it an entry, put it on the line under an Entry heading."
        )
        yield about(plan, Level.INFO, text)


def copy_notices(place: Place) -> Iterator[Notice]:
    for name in place.conflict_copies():
        text = "a conflict copy, never imported. Move what you need into the note, then delete it."
        yield Notice(Level.ATTENTION, f"{place.folder / name}: {text}", key=name)


def survey(
    place: Place, stores: Iterable[str], report: Report, importing: bool = False
) -> list[Plan]:
    """Return the plan of each store that can be read, and report the others."""
    plans = []
    for store in stores:
        with report.guard():
            plans.append(Plan(place, store, importing))
    return plans


# ==================================================================================================
# Generated pages
# ==================================================================================================


def as_text(text: str) -> str:
    """Return one line of Markdown that shows this text and hides, loads and runs nothing."""
    return re.sub(r"[\\`*_\[\]<>|%$#~^&=]", r"\\\g<0>", " ".join(text.split()))


def table(*rows: Sequence[str]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def gauge(percent: float, width: int = 20) -> str:
    filled = min(int(percent * width / 100), width)
    return "█" * filled + "░" * (width - filled)


def generated_page(kind: str, body: str, **properties: object) -> bytes:
    """Return a page whose checksum tells, without any record, whether somebody edited it."""
    checksum = digest(f"\n{body}\n".encode(errors="replace"))
    return render_page(kind, {**properties, "checksum": f"c{checksum}"}, body)


def page_properties(data: bytes | None) -> dict[str, str]:
    """Return a page's properties, with `intact` if it is as we generated it."""
    text = glance(data)
    properties = read_properties(text)
    intact = properties.get("checksum") == f"c{digest(split_frontmatter(text)[1].encode())}"
    if intact and set(properties) <= {"source", "type", "state", "checksum"}:
        properties["intact"] = "yes"
    return properties


def copy_names(skills: list[Skill]) -> dict[Skill, str]:
    """Name each custom skill's copy, so that no two clash even where letter case is ignored."""
    custom = [skill for skill in skills if skill.origin == "custom"]
    plain = [re.sub(r"[^\w.-]+", "-", skill.name).strip(".-")[:60] or "skill" for skill in custom]
    uses, taken, names = Counter(map(str.casefold, plain)), Counter[str](), {}
    for skill, name in zip(custom, plain):
        if uses[name.casefold()] > 1 and skill.category:
            name = re.sub(r"[^\w-]+", "-", skill.category)[:20] + f"-{name}"
        taken[name.casefold()] += 1
        number = taken[name.casefold()]
        names[skill] = f"skills/{name}{f'+{number}' if number > 1 else ''}.md"
    return names


def skill_pages(skills: list[Skill]) -> dict[str, bytes]:
    """Return the copies of custom skills and the index, by their names in our folder."""
    names, rows = copy_names(skills), []
    for skill in skills:
        name = as_text(skill.name)
        link = f"⭐ [{name}]({names[skill]})" if skill in names else name
        rows.append([link, as_text(skill.category), as_text(skill.description), skill.origin])
    body = (
        f"# Skills\n\n{count(len(skills), 'skill')} installed, {len(names)} of them custom (⭐). "
        "This page and the copies are generated, and edits to them never reach the agent.\n\n"
    ) + table(["Skill", "Category", "Description", "Origin"], *rows)
    copies = {name: skill.data for skill, name in names.items()}
    state = f"s{digest([body, *map(digest, copies.values())])}"
    return {**copies, "skills-index.md": generated_page("skills-index", body, state=state)}


def remember_changes(place: Place, store: str, source: str, changes: list[Change]) -> None:
    """Note changes to Hermes for the overview, newest first."""
    day, latest = timestamp()[:10], place.record.data.get("latest", [])
    rows = [[day, store, source, c.kind, c.gist] for c in changes[-10:]]
    place.record.data["latest"] = (rows[::-1] + latest)[:10]


def overview_gauges(plans: list[Plan]) -> str:
    rows = []
    for plan in plans:
        wrote = agent_wrote(plan.place.profile, plan.store)
        rows.append([
            f"[{plan.store}]({plan.store}.md)",
            f"`{gauge(plan.percent, 10)}`&nbsp;{int(plan.percent)}%",
            f"{size(plan.hermes):,} of {plan.limit:,}",
            str(len(plan.hermes)),
            timestamp(wrote)[:10] if wrote else "never",
        ])  # fmt: skip
    return table(["Store", "Full", "Characters", "Entries", "Agent last wrote"], *rows)


def overview_warnings(plans: list[Plan]) -> Iterator[str]:
    for plan in plans:
        left = count(max(plan.limit - size(plan.hermes), 0), "character")
        if not plan.place.profile.enabled(plan.store):
            yield f"> **{plan.store} is switched off** in `config.yaml`."
        elif plan.percent >= FILLING:
            yield (
                f"> **{plan.store} has {left} left**, and a full store refuses new facts. "
                f"To make room, run `hermes-memory-archive suggest {plan.store}`."
            )


def overview_waiting(plans: list[Plan]) -> str:
    lines = []
    for plan in plans:
        for change in plan.waiting[:10]:
            lines.append(f"- **{plan.store}**, {change.kind}: {as_text(change.gist)}")
        lines += [f"- **{plan.store}**: {len(plan.waiting) - 10} more"] * (len(plan.waiting) > 10)
        lines += [f"- **{plan.store}**: a new order"] * plan.reordered
    intro = "Your edits that `hermes-memory-sync import` will give to the agent:\n\n"
    return intro + "\n".join(lines) if lines else "Nothing: the agent has all your edits."


def overview_latest(place: Place) -> str:
    lines = []
    for day, rows in groupby(place.record.data.get("latest", []), lambda row: row[0]):
        lines.append(f"\n**{day}**\n")
        lines += [f"- {s}, {kind} {actor(by)}: {as_text(text)}" for _, s, by, kind, text in rows]
    return "\n".join(lines).strip() or "None yet."


def overview_chart(days: dict[str, list[int]]) -> str:
    """Chart each day's last fullness: USER as bars and MEMORY as a line, as there is no legend."""
    shown = sorted(days)[:: -max(1, -(-len(days) // 12))][::-1]
    points = {day[5:]: days[day] for day in shown}
    if len(points) == 1:  # A line needs two.
        points["now"] = days[shown[0]]
    user, memory = ([point[index] for point in points.values()] for index in (0, 1))
    colours = '{"themeVariables": {"xyChart": {"plotColorPalette": "#7aa6d6, #d9731a"}}, '
    return (
        "USER is the blue bars and MEMORY the orange line, on days when the memory changed.\n\n"
        f'```mermaid\n%%{{init: {colours}"xyChart": {{"height": 300}}}}}}%%\nxychart-beta\n'
        f"    x-axis {json.dumps(list(points))}\n"
        f'    y-axis "% of the limit" 0 --> {max(100, *user, *memory)}\n'
        f"    bar {user}\n    line {memory}\n```"
    )


def overview_page(place: Place, plans: list[Plan], state: str) -> bytes:
    """Return the overview of USER, MEMORY and SOUL, and note today's fullness for its chart."""
    memories, year_ago = plans[:2], timestamp(time.time() - 360 * 86400)[:10]
    days = {
        day: row for day, row in place.record.data.get("fullness", {}).items() if day > year_ago
    }
    days[timestamp()[:10]] = [int(plan.percent) for plan in memories]
    place.record.data["fullness"] = days
    who = f"the {as_text(place.profile.name)} profile" if place.named else "your agent"
    sections = [
        f"# What {who} knows",
        overview_gauges(memories),
        *overview_warnings(memories),
        "Edit [USER](USER.md) (about you), [MEMORY](MEMORY.md) (the agent's own notes) or "
        "[SOUL](SOUL.md) (its personality). See its [skills](skills-index.md). Archived entries "
        "are in the `archive` folder. This page is generated.",
        f"## Waiting\n\n{overview_waiting(plans)}",
        f"## Latest changes\n\n{overview_latest(place)}",
        f"## Fullness over time\n\n{overview_chart(days)}",
    ]
    return generated_page("overview", "\n\n".join(sections), state=state)


# ==================================================================================================
# Our folder in the vault: committing and replacing its files
# ==================================================================================================


def lenient_entries(store: str, data: bytes | None) -> list[str] | None:
    """Return the entries of an old version of a note, or None if it was blank or damaged."""
    with suppress(SyncError):
        if text := decode(data or b"", "").strip():
            return parse_note(store, text, "", None).entries
    return None


def require_encryption(repo: Repo, place: Place, archive: bool = False) -> None:
    """Raise unless git will filter every file that quotes entries, or none of them."""
    notes = [place.note(store) for store in MEMORIES]
    paths = [*notes, place.folder / "overview.md", *[place.folder / "archive/*.md"] * archive]
    repo.require_filters([*paths, place.note(SOUL)])
    plain = [path for path in paths[len(notes) :] if not repo.filters[path]]
    if plain and any(repo.filters[note] for note in notes):
        remedy = f"Give {repo.relative(place.top)}/** the notes' filter in .gitattributes."
        raise SyncError(plain[0], "would be committed as plain text", remedy)


class Folder:
    """Changes a place's files, none before git or a backup has its text.

    Without `repo`, and after a commit has failed, backups stand in for commits.
    """

    def __init__(self, place: Place, repo: Repo | None, report: Report) -> None:
        self.place, self.repo, self.report = place, repo, report
        self.written: set[Path] = set()  # Since the last whole commit.
        self.generated: dict[str, list[str]] = place.record.data.get("generated", {})

    def note_source(self, repo: Repo, store: str) -> tuple[str, str] | None:
        """Return who changed a note and how. A blank or damaged one is not to be committed."""
        try:
            plan = Plan(self.place, store)
        except (SyncError, OSError):
            return None
        if plan.age is Age.NONE:
            return None
        committed = repo.show("HEAD", self.place.note(store))
        summary = tally(find_changes(lenient_entries(store, committed) or [], plan.note.entries))
        revision, source = plan.revision, "vault"
        new = plan.age is Age.CURRENT and plan.name.encode() not in (committed or b"")
        if new and revision and revision.written == digest(plan.data):
            source, summary = revision.source, revision.summary or summary
        if committed is None and plan.note.entries == plan.hermes:
            source = "agent"  # A first version, whatever our records say.
        return source, f"{store} {summary}".strip()

    def source(self, repo: Repo, path: Path, status: str) -> tuple[str, str] | None:
        """Return who changed a file (nobody, if generated), and its part of the subject."""
        name = path.relative_to(self.place.folder).as_posix()
        top, ours = name.split("/")[0], name in self.generated or name in GENERATED_PAGES
        if path.name.startswith(TEMPORARY) or top == "profiles" or path.suffix == ".icloud":
            return None
        if path.stem in STORES and path == self.place.note(path.stem):
            return self.note_source(repo, path.stem)
        if status == "!!" and not ours and not (top == "archive" and path.suffix == ".md"):
            return None
        if top == "archive" and "M" not in status:
            return "archive", ""
        if ours or top == "skills":
            with suppress(SyncError):
                data = read_vault_file(path)
                if data is None or self.is_unedited(name, data):
                    return "", "overview" if name == "overview.md" else "skills"
        return "vault", top

    def is_unedited(self, name: str, data: bytes) -> bool:
        return digest(data) in self.generated.get(name, ()) or "intact" in page_properties(data)

    def pending(self, repo: Repo, skip: Collection[Path]) -> dict[str, dict[Path, str]]:
        """Return the files to commit for each source. Generated ones go with the last commit."""
        groups: dict[str, dict[Path, str]] = defaultdict(dict)
        for path, status in repo.changed(self.place.folder).items():
            if path not in skip and (found := self.source(repo, path, status)):
                if status == "!!":
                    raise SyncError(path, "is git-ignored, so it would have no history", UNIGNORE)
                groups[found[0]][path] = found[1]
        order = sorted(filter(None, groups), key=lambda source: source != "vault") or ["agent"]
        groups[order[-1]].update(groups[""])
        return {source: groups[source] for source in order if groups[source]}

    def commit(self, skip: Collection[Path] = ()) -> None:
        """Commit what has changed in our folder, one commit for each source."""
        repo, self.repo = self.repo, None
        if repo:
            with self.report.guard():
                for source, parts in self.pending(repo, skip).items():
                    if repo.commit(list(parts), subject := self.subject(source, parts), source):
                        self.report.info(f"Committed: {subject}")
                self.repo = repo
        self.written.intersection_update(skip)

    def subject(self, source: str, parts: dict[Path, str]) -> str:
        rank = {self.place.note(store): index for index, store in enumerate(STORES)}
        named = unique(parts[path] for path in sorted(parts, key=lambda path: rank.get(path, 9)))
        summary = ", ".join(part for part in named if part not in ("", "overview"))
        profile = f" ({self.place.profile.name})" if self.place.named else ""
        return f"{source.capitalize()}: {summary or named[-1] or 'files'}{profile}"

    def preserve(self, path: Path, data: bytes) -> Path | None:
        """Get a file's present text into git or, returning it, into a backup."""
        self.commit(skip=self.written - {path})
        if self.repo:
            with self.report.guard():
                if glance(self.repo.show("HEAD", path)) == glance(data):
                    return None
                if read_vault_file(path) == data:
                    remedy = "Check git ls-files -v for assume-unchanged and skip-worktree."
                    raise SyncError(path, "git does not commit changes to this file", remedy)
        return back_up(self.place.profile.records / "notes" / f"{self.place.key}-{path.name}", data)

    def replace(self, path: Path, old: bytes | None, new: bytes | None) -> bool:
        """Write a file, or remove it for None. Returns False if it no longer holds `old`."""

        def unchanged() -> bool:
            return read_vault_file(path) == old

        self.written.add(path)
        if new is not None:
            return write_file(path, new, unchanged=unchanged)
        if done := unchanged():
            path.unlink(missing_ok=True)
        return done

    def generate(self, name: str, new: bytes | None, ours: bool) -> None:
        """Bring one generated file up to date. `ours` says that we are known to have made it."""
        path = self.place.folder / name
        old = read_vault_file(path)
        if old is not None and old != new and not self.is_unedited(name, old):
            if not ours and page_properties(old).get("source") != "hermes-agent":
                text = f"{path}: not made by us, so left alone. Move it away to have it generated."
                self.report.add(Notice(Level.ATTENTION, text, key=name))
                return
            kept = self.preserve(path, old) or "git"
            text = (
                f"{path}: this file is generated, so your edit was replaced. It is kept in {kept}."
            )
            level = Level.ADVICE if name in self.generated else Level.INFO
            self.report.add(Notice(level, text, key=digest(old)))
        self.place.record.data["generated"] = self.generated
        if old != new:
            # Recorded first, so that after a kill either version is known as ours.
            self.generated[name] = [digest(old or b""), digest(new or b"")]
            self.place.record.save()
            if not self.replace(path, old, new):
                return
        self.generated[name] = [digest(new or b"")]
        if new is None:
            del self.generated[name]

    def generate_skills(self) -> None:
        skills, unseen = installed_skills(self.place.profile)
        self.report.add(*(Notice(Level.ADVICE, f"Skills: {e}", key=e.where) for e in unseen))
        pages, record = skill_pages(skills), self.place.record.data
        index = read_vault_file(self.place.folder / "skills-index.md")
        found, state = page_properties(index), page_properties(pages["skills-index.md"])["state"]
        if "intact" in found and found.get("state") != state == record.get("skills"):
            return  # Another home wrote these, and ours have not changed: do not take turns.
        gone = [] if unseen else sorted(set(self.generated) - {*pages, *GENERATED_PAGES})
        for name in [*gone, *pages]:
            # Without records, the index's links still tell which copies were generated.
            linked = "intact" in found and f"]({name})".encode() in (index or b"")
            with self.report.guard():
                self.generate(name, pages.get(name), linked or name in self.generated)
        record["skills"] = state

    def generate_overview(self, plans: list[Plan]) -> None:
        facts = [
            [p.name, p.hermes, p.merged, p.limit, p.place.profile.enabled(p.store)] for p in plans
        ]
        state, page = f"s{digest(facts)}", read_vault_file(self.place.folder / "overview.md")
        known = (page_properties(page).get("state"), self.place.record.data.get("overview"))
        if page is None or state not in known:
            new = overview_page(self.place, plans, state)
            self.generate("overview.md", new, "overview.md" in self.generated)
        self.place.record.data["overview"] = state


# ==================================================================================================
# A run: the one path by which memory files and notes change
# ==================================================================================================


class Rewrite(NamedTuple):
    """What a note is to become. With `data` None, it stays as it is."""

    name: str
    revision: Revision
    entries: list[str]
    data: bytes | None


class Intent(NamedTuple):
    """What a command wants of a store. The default leaves Hermes alone."""

    source: str = "agent"
    policy: Policy = leave
    revived: Collection[str] = ()  # Entries that return to the note, even if Hermes still has them.
    importing: bool = False
    files: Collection[Path] = ()  # Already written, to be committed with this change.


def note_after(plan: Plan, verdict: Verdict, intent: Intent) -> Merged:
    """Return the note's entries after this verdict. What a restore had to hold waits among them."""
    if plan.store == SOUL:
        return Merged(soul_after(plan, verdict.entries), [])
    base = [entry for entry in plan.hermes if entry not in intent.revived]
    return merge(
        base, verdict.wanted if intent.source == "restore" else verdict.entries, plan.merged
    )


def plan_rewrite(plan: Plan, verdict: Verdict, intent: Intent) -> Rewrite:
    hermes, note = verdict.entries, note_after(plan, verdict, intent)
    entries, conflicts = note.entries, plan.open_conflicts(hermes, note)
    rivals = {pair[1] for pair in conflicts}
    fresh = Revision(hermes, plan.last.revision, conflicts=conflicts)
    if entries == plan.note.entries and plan.note.remarks <= len(rivals) + (not entries):
        current = plan.name and plan.age in (Age.CURRENT, Age.ORPHAN)
        if current and plan.revision and plan.revision.base == hermes:
            return Rewrite(plan.name, plan.revision, entries, None)
        if plan.age is Age.UNKNOWN and is_revision_name(plan.name) and hermes == plan.hermes:
            return Rewrite(plan.name, fresh, entries, None)
    name = f"r{os.urandom(5).hex()}"
    data = render_note(plan.store, plan.note, entries, name, rivals, timestamp())
    check_rewrite(plan, data, entries)
    discarded = plan.age is Age.NONE and plan.latest and plan.latest.base == hermes
    source = "vault" if discarded else intent.source
    fresh = fresh._replace(written=digest(data), source=source, summary=tally(verdict.applied))
    return Rewrite(name, having_seen(fresh, entries), entries, data)


def soul_after(plan: Plan, hermes: list[str]) -> list[str]:
    """Return the SOUL note's text once Hermes holds `hermes`, with waiting edits still in it."""
    if plan.merged in (plan.hermes, hermes):
        return hermes
    if hermes == plan.hermes:
        return plan.merged
    text = merge_lines("".join(plan.hermes), "".join(hermes), "".join(plan.merged))
    if text is None:
        remedy = "Import it, or delete the note to discard it."
        raise SyncError(plan.place.note(SOUL), "a waiting edit collides with that version", remedy)
    return [text] * bool(text)


def check_rewrite(plan: Plan, data: bytes, entries: list[str]) -> None:
    """Never write a note that the next run would misread or refuse."""
    path = plan.place.note(plan.store)
    if len(data) > MAX_FILE:
        raise SyncError(path, "would be larger than 4 MiB", "Shorten the memory file.")
    if parse_note(plan.store, decode(data, path), path, Known(entries)).entries != entries:
        remedy = "Move the note away to have it written again, and please report this."
        raise SyncError(path, "would not read back as the same entries", remedy)


def having_seen(revision: Revision, entries: list[str]) -> Revision:
    dropped = sorted(set(revision.base).difference(entries).union(revision.dropped))
    return revision._replace(seen=unique([*revision.seen, digest(entries)]), dropped=dropped)


class Run:
    """One command's work on one place. The caller holds our locks."""

    def __init__(self, place: Place, repo: Repo | None, report: Report) -> None:
        self.place, self.report = place, report
        self.folder = Folder(place, repo, report)
        self.failed: set[str] = set()
        self.changed = False  # Whether this run has replaced a memory file.

    def export(self, stores: Iterable[str] = STORES, importing: bool = False) -> None:
        """Bring the agent's changes into the notes."""
        for store in stores:
            self.failed.add(store)
            with self.report.guard():
                self.update(store, Intent(importing=importing))
                self.failed.remove(store)

    def change(self, store: str, intent: Intent) -> tuple[Plan, Verdict]:
        """Change a memory file. Returns what was found and what was done."""
        plan = Plan(self.place, store, intent.importing)
        preview = intent.policy(plan)  # Asks the scanner now, not under Hermes's lock.
        if preview.entries != plan.hermes and not self.changed:
            self.folder.commit(skip=intent.files)  # What came before is a commit of its own.
        return self.update(store, intent)

    def update(self, store: str, intent: Intent) -> tuple[Plan, Verdict]:
        """Merge one store, give Hermes what the policy admits, and make the note follow."""
        with self.locked(store):
            plan = Plan(self.place, store, intent.importing)
            verdict = intent.policy(plan)
            if plan.frozen and verdict.entries == plan.hermes:
                self.place.set_last(store, plan.last._replace(pauses=plan.pauses))
                return plan, verdict
            rewrite = self.prepare(plan, verdict, intent)
            if verdict.entries != plan.hermes:
                self.give_to_hermes(plan, verdict, intent.source)
        again = plan
        for _ in range(5):
            if self.follow(again, rewrite):
                return plan, verdict
            with self.locked(store):
                again = Plan(self.place, store)
                if again.frozen:
                    break
                rewrite = self.prepare(again, leave(again), Intent(revived=intent.revived))
        raise SyncError(self.place.note(store), "kept changing while we merged", "Run again.")

    @contextmanager
    def locked(self, store: str) -> Iterator[None]:
        """Hold Hermes's lock. If the note stops the work, back up Hermes's side instead."""
        memory = self.place.profile.memory_file(store)
        with self.place.profile.lock(store):
            try:
                yield
            except (SyncError, OSError) as error:
                if explain(error).where.startswith(str(self.place.note(store))) and memory.exists():
                    back_up(memory, read_file(memory) or b"")
                raise

    def prepare(self, plan: Plan, verdict: Verdict, intent: Intent) -> Rewrite:
        """Record all that must be known before either side changes."""
        rewrite = plan_rewrite(plan, verdict, intent)
        if plan.pauses:
            self.place.set_last(plan.store, plan.last._replace(pauses=plan.pauses))
        self.place.set_revision(plan.store, rewrite.name, rewrite.revision)
        return rewrite

    def give_to_hermes(self, plan: Plan, verdict: Verdict, source: str) -> None:
        data = render_memory(plan.store, verdict.entries)
        backup = write_memory(self.place.profile, plan.store, plan.raw, data)
        self.changed = True
        remember_changes(self.place, plan.store, source, verdict.applied)
        undo = self.place.command("restore", plan.store, "--from", backup.name)
        grew = len(verdict.entries) > len(plan.hermes)
        verb = "promoted" if source == "archive" and grew else f"{source.rstrip('e')}ed"
        self.report.add(*applied_notices(plan, verdict, verb))
        self.report.info(f"To undo: {undo}", key="undo")

    def follow(self, plan: Plan, rewrite: Rewrite) -> bool:
        """Replace the note and record it as the last. Returns False if it changed meanwhile."""
        if rewrite.data is not None and not self.replace_note(plan, rewrite.data):
            return False
        self.report.add(*age_notices(plan))
        if found := self.place.revision(plan.store, plan.name):
            self.place.set_revision(plan.store, plan.name, having_seen(found, plan.note.entries))
        pauses = plan.pauses if rewrite.entries != rewrite.revision.base else []
        self.place.set_last(plan.store, Last(rewrite.name, rewrite.entries, pauses))
        return True

    def replace_note(self, plan: Plan, data: bytes) -> bool:
        path = self.place.note(plan.store)
        backup = self.folder.preserve(path, plan.data or b"") if plan.text.strip() else None
        notices = list(self.ways_back(plan, backup))
        if not self.folder.replace(path, plan.data, data):
            return False
        self.report.add(*notices)
        if not self.folder.repo and plan.unsynced:
            self.report.add(about(plan, Level.INFO, f"note updated, {tally(plan.unsynced)}"))
        if plan.latest or plan.age is Age.NONE:
            before = plan.latest.base if plan.latest else []
            remember_changes(self.place, plan.store, "agent", find_changes(before, plan.hermes))
        self.place.prune_revisions()
        return True

    def ways_back(self, plan: Plan, backup: Path | None) -> Iterator[Notice]:
        """Where the note is about to lose much of its text, say how to get that into Hermes."""
        restore, texts = partial(self.place.command, "restore", plan.store, "--from"), []
        if plan.age is Age.STALE and not plan.importing:
            version = backup or (self.folder.repo and self.folder.repo.resolve("HEAD"))
            text = "the note was an old copy, and is now up to date. If you meant to go back: "
            texts.append(text + restore(version))
        if plan.agent_mass_removal:
            memory = self.place.profile.memory_file(plan.store)
            name = back_up(memory, render_memory(plan.store, plan.before)).name
            lost = f"{len(set(plan.before) - set(plan.hermes))} of {len(plan.before)} entries"
            text = f"mass removal: the agent dropped {lost}. To put them back: "
            texts.append(text + restore(name, "--keep"))
        for text in texts:
            yield about(plan, Level.ATTENTION, text)._replace(key=digest(text))

    def finish(self, stores: Collection[str] = STORES) -> list[Plan]:
        """Generate the other files, commit, and return how `stores` stand now."""
        plans = survey(self.place, [s for s in STORES if s not in self.failed], Report())
        with self.report.guard():
            self.folder.generate_skills()
        with self.report.guard():
            if len(plans) == len(STORES):
                self.folder.generate_overview(plans)
            self.place.record.save()
            os.utime(self.place.record.path)  # For `status`: the time of the last sync.
        self.folder.commit()
        return [plan for plan in plans if plan.store in stores]


@contextmanager
def open_vault(places: Sequence[Place], commit: bool = True) -> Iterator[Repo | None]:
    """Take our turn on the vault of these places, and yield its repository if we are to commit."""
    vault = places[0].vault
    with lock_folder(vault):
        for place in places:
            place.require_vault()
        repo = Repo.find(vault) or (Repo.create(vault) if commit else None)
        if repo:
            repo.require_settled()
        yield repo


@contextmanager
def open_run(place: Place, repo: Repo | None, report: Report, commit: bool = True) -> Iterator[Run]:
    """Take our turn on the profile, and clear away what a killed run left."""
    place.require_folder()
    if repo:
        require_encryption(repo, place)
    profile = place.profile
    with take_turn(profile):
        place.reload()
        memory_files = [profile.memory_file(store) for store in STORES]
        sweep({path.parent for file in memory_files for path in (file, file.resolve())})
        sweep([profile.records, place.revisions, profile.records / "notes"])
        sweep([place.folder, place.folder / "skills", place.folder / "archive"])
        yield Run(place, repo if commit else None, report)


def take_turn(profile: Profile) -> AbstractContextManager[None]:
    return lock_file(profile.records / "lock", "another run", TURN_WAIT)


@contextmanager
def synced_run(place: Place, store: str, report: Report) -> Iterator[Run]:
    """Sync before and after a change to one store. Raises if that store cannot be read."""
    with open_vault([place]) as repo, open_run(place, repo, report) as run:
        run.update(store, Intent())
        run.export(other for other in STORES if other != store)
        try:
            yield run
        finally:
            run.finish()


# ==================================================================================================
# The remote
# ==================================================================================================


PULL_TROUBLES = {
    b"CONFLICT": ("the pull had a conflict, so the merge was aborted", "Run {} and resolve it."),
    b"unrelated histories": (
        "the remote has another history",
        "Run {} --allow-unrelated-histories",
    ),
    b"would be overwritten": ("the pull would overwrite your files", "Commit or stash them."),
}
MAKE_PRIVATE = "Make it private, or encrypt the folder with git-crypt."


def find_upstream(repo: Repo) -> tuple[str, str]:
    """Return the remote, and the branch on it, that the current branch goes with."""
    remotes = repo.ask("remote").split()
    only = "origin" if "origin" in remotes else remotes[0] if len(remotes) == 1 else ""
    remote = repo.config.get(f"branch.{repo.branch}.remote", only)
    if remote not in remotes:
        remedy = "Add a private one: git remote add origin URL"
        raise SyncError(repo.top, "the repository has no remote to use", remedy)
    branch = repo.config.get(f"branch.{repo.branch}.merge", repo.branch)
    return remote, branch.removeprefix("refs/heads/")


def pull(repo: Repo, report: Report) -> None:
    remote, branch = find_upstream(repo)
    repo.git("fetch", "-q", remote, slow=True)
    before, upstream = repo.resolve("HEAD"), f"refs/remotes/{remote}/{branch}"
    if not repo.resolve(upstream):
        return
    try:
        result = repo.attempt(
            "merge", "-q", "--ff", "--commit", "--no-edit", "--no-autostash", upstream
        )
    finally:
        if (repo.git_dir / "MERGE_HEAD").exists():
            repo.git("merge", "--abort")
    for sign, (cause, remedy) in PULL_TROUBLES.items():
        if result.code and sign in result.output + result.errors:
            raise SyncError(
                repo.top, cause, remedy.format(f"git pull --no-rebase {remote} {branch}")
            )
    repo.checked("merge", result)
    if repo.resolve("HEAD") != before:
        repo.filters.clear()
        report.info(f"Pulled from {remote}.")


def web_address(url: str) -> str:
    """Return where a stranger would look for this remote, or "" for a local one."""
    if web := re.match(r"(https?://)(?:[^/]*@)?(.*)", url, re.IGNORECASE):
        return web[1] + web[2]
    other = re.match(r"(?:git|ssh|git\+ssh)://(?:[^/]*@)?([^/]+?)(?::\d+)?/(.*)", url)
    other = other or re.match(r"(?:[^/@]*@)?([^/:]{2,}):(?!//)/?(.*)", url)
    return f"https://{other[1]}/{other[2]}" if other else ""


def public_address(repo: Repo, remote: str) -> str:
    """Return an address at which the remote can be read without credentials, or ""."""
    environment = {k: v for k, v in git_environment().items() if not k.startswith("GIT_CONFIG")}
    environment.update(dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "GIT_DIR", "NETRC"), os.devnull))
    environment["GIT_CONFIG_NOSYSTEM"] = "1"
    urls = repo.ask("remote", "get-url", "--push", "--all", remote).splitlines()
    for address in filter(None, map(web_address, urls)):
        with suppress(SyncError):  # A host that offers only SSH may never answer.
            command = ["git", "ls-remote", address, "HEAD"]
            if run_process(command, "git", PROCESS_LIMIT / 3, env=environment).code == 0:
                return address
    return ""


def require_safe_push(repo: Repo, remote: str, folders: Iterable[Path]) -> None:
    """Raise if the push would publish memory. The blobs decide, not the name of a filter."""
    versions = repo.versions(folders, "-m", "HEAD", "--not", f"--remotes={remote}")
    blobs = repo.blobs(blob for version in versions for blob in (version.old, version.new))
    plain = [
        version for version in versions if version.new and not is_encrypted(blobs[version.new])
    ]
    for version in plain:
        old, new = (glance(blobs[blob]) for blob in (version.old, version.new))
        if (found := find_credentials(new)) and found - find_credentials(old):
            cause = f"not pushed: commit {version.commit} holds a credential"
            remedy = "Replace the credential, then run git push yourself once."
            raise SyncError(version.path, cause, remedy)
    if plain and public_address(repo, remote):
        raise SyncError(remote, "not pushed: this remote is public", MAKE_PRIVATE)


def push(repo: Repo, folders: Iterable[Path], report: Report) -> None:
    remote, branch = find_upstream(repo)
    tracked = f"branch.{repo.branch}.remote" in repo.config
    if tracked and repo.resolve("HEAD") == repo.resolve(f"refs/remotes/{remote}/{branch}"):
        return
    require_safe_push(repo, remote, folders)
    first = [] if tracked else ["--set-upstream"]
    result = repo.attempt("push", "-q", *first, remote, f"HEAD:refs/heads/{branch}", slow=True)
    if result.code and b"[rejected]" in result.errors:
        raise SyncError(remote, "not pushed: it has commits that this vault lacks", "Add --pull.")
    repo.checked("push", result)
    report.info(f"Pushed to {remote}.")


def commit_rest(repo: Repo, vault: Path, ours: Collection[Path], report: Report) -> None:
    """Commit the vault outside our folders."""
    changed = (path for path, status in repo.changed(vault).items() if status != "!!")
    paths = [path for path in changed if not any(folder in path.parents for folder in ours)]
    subject = f"Vault: {count(len(paths), 'other file')}"
    if paths and repo.commit(paths, subject, "vault", slow=True):
        report.info(f"Committed: {subject}")


# ==================================================================================================
# History
# ==================================================================================================


class Event(NamedTuple):
    version: Version
    store: str
    source: str
    change: Change


class History:
    """The versions of a place's notes, whichever tool committed them."""

    def __init__(self, repo: Repo, place: Place, stores: Sequence[str], *limits: str) -> None:
        self.repo, self.stores = repo, {repo.relative(place.note(store)): store for store in stores}
        paths = [place.note(store) for store in stores]
        repo.require_filters(paths)
        self.versions = repo.versions(paths, "--no-merges", *limits)
        self.blobs = repo.blobs(blob for v in self.versions for blob in (v.old, v.new))
        self.parsed: dict[str, list[str] | None] = {}
        self.sections: dict[str, list[str] | None] = {}

    def parse(self, store: str, data: bytes) -> list[str] | None:
        """Like `lenient_entries`, but parse each section once: versions share most of them."""
        head, _, body = data.partition(b"\n---\n\n## Entry 1\n")
        if store == SOUL or not body or not re.fullmatch(rb"---(\n\w+: .*)+", head):
            return lenient_entries(store, data)
        entries = []
        for section in re.split("\n\n---\n\n## Entry [0-9]+\n", body.decode("latin-1")):
            if section not in self.sections:
                self.sections[section] = lenient_entries(
                    store, b"## Entry\n" + section.encode("latin-1")
                )
            if (found := self.sections[section]) is None:
                return lenient_entries(store, data)
            entries += found
        return unique(entries)

    def entries(self, path: str, blob: str) -> list[str] | None:
        if blob not in self.parsed:
            if blob and self.repo.filters[self.repo.top / path]:
                self.blobs[blob] = self.repo.git("cat-file", "--filters", f"--path={path}", blob)
            self.parsed[blob] = self.parse(self.stores[path], self.blobs.get(blob, b""))
        return self.parsed[blob]

    def before(self, version: Version) -> list[str]:
        """Return the entries before a version, looking past damaged and deleted notes."""
        entries = self.entries(version.path, version.old)
        if entries is None:
            earlier = self.versions[self.versions.index(version) + 1 :]
            found = (self.entries(v.path, v.new) for v in earlier if v.path == version.path)
            entries = next((entries for entries in found if entries is not None), [])
        return entries

    def source(self, version: Version) -> str:
        """Without our trailer, a later `last_synced` shows that a sync wrote the note."""
        if version.source:
            return version.source
        texts = (glance(self.blobs[blob]) for blob in (version.old, version.new))
        old, new = (read_properties(text).get("last_synced", "") for text in texts)
        return "agent" if new[:16] > old[:16] else "vault"

    def events(self) -> Iterator[Event]:
        """Yield every change to an entry, newest first."""
        for version in self.versions:
            after = self.entries(version.path, version.new)
            for change in find_changes(self.before(version), after) if after is not None else ():
                if list(map(Known.key, change.old)) != list(map(Known.key, change.new)):
                    yield Event(version, self.stores[version.path], self.source(version), change)


def require_repo(place: Place) -> Repo:
    place.require_folder()
    repo = Repo.find(place.vault)
    if repo is None:
        raise SyncError(place.vault, "has no history yet", f"Run {place.command('sync')}")
    return repo


def parse_date(text: str, end_of_day: bool = False) -> datetime | None:
    """Read an ISO date or time, `yesterday` or `3 days ago`. Git would take any typo for today."""
    text = {"today": "0d", "yesterday": "1d"}.get(text.strip().lower(), text.strip())
    moment = None
    if ago := re.fullmatch(r"(\d{1,3})[ .]?(h|d|w|(?:hour|day|week|month)s?)(?:[ .]ago)?", text):
        hours = {"h": 1, "d": 24, "w": 7 * 24, "m": 30 * 24}[ago[2][0]]
        moment = datetime.now() - timedelta(hours=hours * int(ago[1]))
        if hours == 1:
            return moment
    elif re.match(r"(19[7-9]|20\d)\d-\d\d-\d\d", text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
        if len(text) > len("2026-01-01"):
            return moment
    day = moment and moment.replace(hour=0, minute=0, second=0, microsecond=0)
    return day + timedelta(days=1, seconds=-1) if day and end_of_day else day


def read_backup(store: str, path: Path) -> list[str]:
    """Return the entries of a backup of a memory file or of a note."""
    other = re.search(rf"\b({'|'.join(STORES)})\.md", path.name)
    if other and other[1] != store:
        raise SyncError(
            path, f"is a backup of {other[1]}, not of {store}", "Check the store's name."
        )
    data = read_file(path)
    text = decode(data or b"", path)
    if read_properties(text).get("source") == "hermes-agent":
        return parse_note(store, text, path, None).entries
    return parse_memory(store, data, path)


def read_version(place: Place, store: str, name: str) -> tuple[list[str], bool]:
    """Return the entries of a backup, a date or a commit, and whether they are Hermes's own."""
    memories = place.profile.memory_file(store).parent
    for path in (memories / name, expand(name)):
        if os.path.isfile(path):
            return read_backup(store, path), path.parent.resolve() == memories.resolve()
    repo, note = require_repo(place), place.note(store)
    repo.require_filters([note])
    commit = "" if name.startswith("-") else repo.resolve(name)
    if not commit and (moment := parse_date(name, end_of_day=True)):
        commit = repo.log("%h", "-1", f"--before={timestamp(moment.timestamp())}").strip()
    remedy = f"See the versions with: {place.command('log', store)}"
    if not commit:
        raise SyncError(name, "is no commit, backup, or date that the history reaches", remedy)
    entries = lenient_entries(store, repo.show(commit, note))
    if entries is None:
        raise SyncError(name, f"that version has no readable {note.name}", remedy)
    return entries, False


def matching(entries: Iterable[str], selector: str) -> list[str]:
    """Return the entries that an id, a whole text or else a piece of text selects."""
    entries, piece = list(entries), fold(selector)
    exact = [entry for entry in entries if selector.lower() == entry_id(entry) or selector == entry]
    return exact or [entry for entry in entries if piece and piece in fold(entry)]


def select(entries: Sequence[str], selector: str, where: str) -> str:
    """Return the one entry that `selector` selects, or raise with the candidates."""
    found = matching(entries, selector)
    if len(found) == 1:
        return found[0]
    cause = f"{count(len(found), 'entry')} match" if found else "no entry matches"
    lines = [f"\n  {entry_id(entry)}  {excerpt(entry)}" for entry in (found or entries)[:60]]
    remedy = (
        f"Give a unique piece of text, or an id:{''.join(lines)}" if lines else "There are none."
    )
    raise SyncError(where, f'{cause} "{selector}", so nothing was changed', remedy)


def select_removed(plan: Plan, selector: str) -> str:
    """Return the entry that `selector` selects among those that are gone or about to go."""
    history = History(require_repo(plan.place), plan.place, [plan.store])
    changes = find_changes(unique([*plan.base, *plan.hermes, *plan.note.entries]), plan.merged)
    changes += [event.change for event in history.events()]
    in_note = set(plan.merged)
    in_both = in_note.intersection(plan.hermes)
    removed = [old for change in changes for old in change.old if old not in in_both]
    gone = unique(removed + [new for change in changes for new in change.new if new not in in_note])
    found = set(matching(gone, selector))
    # An entry's last wording beats the earlier ones that it replaced.
    last = found.intersection(forgotten(c for c in changes if found.intersection(c.old)))
    where = f"{plan.place.label(plan.store)} (removed entries)"
    return last.pop() if len(last) == 1 else select(gone, selector, where)


# ==================================================================================================
# Alerts: said once
# ==================================================================================================

WEEK = 7 * 24 * 3600


class Alerts:
    """Remembers what `sync --quiet` has said about a place, and what it still has to say."""

    def __init__(self, place: Place) -> None:
        self.record = Record(place.profile.records / f"alerts-{place.key}.json")
        self.said: dict[str, float] = self.record.data.get("said", {})
        unsaid = self.record.data.get("unsaid", {})
        self.unsaid = [Notice(Level.ATTENTION, text, key=key) for key, text in unsaid.items()]

    def rearm(self, plans: list[Plan]) -> None:
        """Forget a fullness alert once the store has fallen clearly below its mark."""
        percent = {plan.store: plan.percent for plan in plans}
        for key in [key for key in self.said if key.startswith("full ")]:
            _, store, mark = key.split()
            margin = 1e-9 if float(mark) == NEARLY_FULL else 5
            if percent.get(store, 100) <= float(mark) - margin:
                del self.said[key]

    def is_due(self, notice: Notice) -> bool:
        weekly = re.fullmatch(rf"full \w+ {NEARLY_FULL}", notice.key)
        said = self.said.get(notice.key)
        return said is None or bool(weekly and time.time() - said >= WEEK)

    def due(self, notices: Iterable[Notice]) -> list[Notice]:
        alerts = (n for n in [*self.unsaid, *notices] if n.level in (Level.ADVICE, Level.ATTENTION))
        return list({n.key: n._replace(changes=()) for n in alerts if self.is_due(n)}.values())

    def mark_said(self, notices: list[Notice], warn_at: float) -> None:
        """Note these as said, and forget what is over: if it comes back, it is news again."""
        current = {notice.key for notice in notices}
        for notice in self.due(notices):
            self.said[notice.key] = time.time()
            if notice.key.startswith("full "):
                self.said.setdefault(f"full {notice.key.split()[1]} {warn_at:g}", time.time())
        self.said = {k: at for k, at in self.said.items() if k in current or k.startswith("full ")}
        self.unsaid = []

    def save(self) -> None:
        data = {"said": self.said, "unsaid": {notice.key: notice.text for notice in self.unsaid}}
        self.record.data = {key: value for key, value in data.items() if value}
        self.record.save()


# ==================================================================================================
# Commands that sync: sync, export, import, restore
# ==================================================================================================


Found = TypeVar("Found")


class Result(NamedTuple):
    """What a command returns for `show` to print."""

    report: Report
    lines: Sequence[str] = ()
    data: dict[str, Any] | None = None  # For --json.


def find_places(options: argparse.Namespace, report: Report) -> list[Place]:
    chosen = choose_profile(
        options.hermes_home, "default" if options.all_profiles else options.profile
    )
    places = []
    for profile in all_profiles(chosen.root) if options.all_profiles else [chosen]:
        with report.guard():
            places.append(find_place(profile, options))
    return places


def for_each_place(
    options: argparse.Namespace, work: Callable[[Place, Report], Found]
) -> tuple[Report, list[Found]]:
    """Do the work in every chosen profile, whichever of them fail."""
    report, found = Report(), []
    with report.guard():
        for place in find_places(options, report):
            with report.guard():
                found.append(work(place, report))
    return report, found


def chosen_stores(options: argparse.Namespace, stores: Sequence[str] = STORES) -> Sequence[str]:
    return [options.store] if options.store else stores


def one_place(options: argparse.Namespace) -> Place:
    if options.all_profiles:
        raise UsageError("this command changes one profile: name it with --profile")
    return find_place(choose_profile(options.hermes_home, options.profile), options)


def attention(plans: list[Plan], warn_at: float = FILLING) -> Iterator[Notice]:
    """Yield all that is worth saying about how these stores stand."""
    for plan in plans:
        yield from standing_notices(plan)
        yield from waiting_notice(plan)
        yield from fullness_notice(plan, warn_at)
        yield from credential_notices(plan)


def import_unattended(run: Run, store: str) -> None:
    """Import as --two-way does: never forcing, never trusting, and not while in doubt."""
    place, plan = run.place, Plan(run.place, store)
    by_hand = f" Look at diff, then run: {place.command('import', store)}"
    if not plan.waiting_count or plan.frozen or plan.mass_removal or plan.conflicts:
        return  # These have notices of their own.
    approval = place.profile.flag("write_approval", False)
    if approval or plan.pauses:
        doubts = " and ".join(plan.pauses)
        why = "while memory.write_approval is on" if approval else f"after {doubts}"
        run.report.add(about(plan, Level.ATTENTION, f"two-way sync is paused {why}.{by_hand}"))
        return
    policy = plain_import(place.profile, store)
    unless_in_doubt = Intent("import", lambda now: leave(now) if now.pauses else policy(now))
    plan, verdict = run.change(store, unless_in_doubt)
    run.report.add(*held_notices(plan, verdict, by_hand))


class SyncOptions(NamedTuple):
    commit: bool = True
    two_way: bool = False
    pull: bool = False
    push: bool = False
    whole_vault: bool = False
    quiet: bool = False
    defer_alerts: bool = False
    warn_at: float = FILLING


class Synced(NamedTuple):
    place: Place
    report: Report  # What happened, which only this run can tell.
    plans: list[Plan]  # How the stores stand afterwards.


def sync_place(place: Place, repo: Repo | None, options: SyncOptions) -> Synced:
    report, plans = Report(), []
    with report.guard(), open_run(place, repo, report, options.commit) as run:
        run.export()
        for store in MEMORIES if options.two_way else ():
            if store not in run.failed:
                with report.guard():
                    import_unattended(run, store)
        plans = run.finish()
    return Synced(place, report, plans)


def sync_vault(
    places: list[Place], options: SyncOptions, before: Report, after: Report
) -> list[Synced]:
    """Sync the places that share a vault. Trouble with the remote never stops the local part."""
    folders, pulled = {place.top for place in places}, not options.pull
    with open_vault(places, options.commit) as repo:
        if repo and options.whole_vault:
            with before.guard():
                commit_rest(repo, places[0].vault, folders, before)
        if repo and options.pull:
            for place in places:
                with before.guard(), open_run(place, repo, before) as run:
                    run.folder.commit()
            with before.guard():
                pull(repo, before)
                pulled = True
            repo.require_settled()
        synced = [sync_place(place, repo, options) for place in places]
        if repo and options.push and pulled:
            with after.guard():
                push(repo, folders, after)
    return synced


def tell(synced: Synced, options: SyncOptions, failed: bool) -> list[Notice]:
    """Return what to print about a place. A failed run's alerts stay due: its message is cut."""
    place, report, plans = synced
    notices = [*report.notices, *attention(plans, options.warn_at), *copy_notices(place)]
    with take_turn(place.profile):
        alerts = Alerts(place)
        alerts.rearm(plans)
        due = alerts.due(notices)
        if options.defer_alerts or (options.quiet and failed):
            alerts.unsaid = alerts.due(report.notices)
        elif options.quiet:
            alerts.mark_said(notices, options.warn_at)
        alerts.save()
    return [] if options.defer_alerts else due if options.quiet else notices


def sync_command(arguments: argparse.Namespace, commit: bool = True) -> Result:
    given = {key: getattr(arguments, key, None) for key in SyncOptions._fields}
    options = SyncOptions(commit, **{key: value for key, value in given.items() if value})
    before, after, report = Report(), Report(), Report()
    vaults, done = defaultdict(list), []
    for place in find_places(arguments, before):
        vaults[place.vault].append(place)
    for places in vaults.values():
        with before.guard():
            done += sync_vault(places, options, before, after)
    errors = [e for each in (before, *(s.report for s in done), after) for e in each.errors]
    silent = options.quiet or options.defer_alerts
    report.add(*errors, *(() if silent else before.notices))
    for synced in done:
        with report.guard():
            report.add(*tell(synced, options, bool(errors)))
    report.add(*(() if silent else after.notices))
    if not silent and not report.notices:
        report.info(f"Up to date: {', '.join(str(synced.place.folder) for synced in done)}")
    return conclude(report, "")


def preview(plan: Plan, policy: Policy, verb: str, report: Report) -> None:
    verdict = policy(plan)
    report.add(*applied_notices(plan, verdict, f"would {verb}"), *held_notices(plan, verdict))


def conclude(report: Report, nothing: str) -> Result:
    """End a command that may change memory with what the owner has to do next."""
    if report.has("undo"):
        report.info("Start a new session (/new) for the agent to see this.")
    elif nothing and not report.exit_code and not report.has("applied"):
        report.info(nothing)
    return Result(report)


def import_store(run: Run, store: str, policy: Policy) -> None:
    plan, pauses = Plan(run.place, store, importing=True), []
    if plan.waiting_count:
        plan, verdict = run.change(store, Intent("import", policy, importing=True))
        run.report.add(*held_notices(plan, verdict))
        pauses = [MASS_REMOVAL] if plan.mass_removal and is_mass_removal(verdict.held) else []
    run.report.add(*stray_notices(plan))
    run.place.set_last(store, run.place.last(store)._replace(pauses=pauses))


def import_place(options: argparse.Namespace, place: Place, report: Report) -> Path:
    """Import into one profile. Returns the folder that was read."""
    stores = chosen_stores(options)
    screens = {store: None if options.trust else Screen(place.profile, store) for store in stores}
    policies = {store: import_policy(screens[store], options.force) for store in stores}
    if options.dry_run:
        place.require_folder()
        for plan in survey(place, stores, report, importing=True):
            report.add(*age_notices(plan), *stray_notices(plan))
            preview(plan, policies[plan.store], "import", report)
        return place.folder
    with open_vault([place]) as repo, open_run(place, repo, report) as run:
        run.export(stores, importing=True)
        for store in stores:
            with report.guard():
                if store not in run.failed:
                    import_store(run, store, policies[store])
        for plan in run.finish(stores):
            report.add(*fullness_notice(plan, FILLING))
    report.add(*copy_notices(place))
    return place.folder


def import_command(options: argparse.Namespace) -> Result:
    report, folders = for_each_place(options, partial(import_place, options))
    return conclude(report, f"Nothing to import from {', '.join(map(str, folders))}")


def restore_intent(plan: Plan, options: argparse.Namespace) -> Intent:
    version, selector = getattr(options, "from"), options.entry
    entries, own = read_version(plan.place, plan.store, version) if version else ([], False)
    screen = None if own or options.trust else Screen(plan.place.profile, plan.store)
    if not selector:
        return Intent("restore", version_policy(entries, screen, options.keep))
    entry = select(entries, selector, version) if version else select_removed(plan, selector)
    return Intent("restore", entry_policy([entry], (), screen), revived=[entry])


def restore_command(options: argparse.Namespace) -> Result:
    if not (getattr(options, "from") or options.entry):
        raise UsageError("give --from, --entry or both")
    if options.store == SOUL and (options.entry or options.keep):
        raise UsageError("SOUL has no entries: give --from alone")
    place, report = one_place(options), Report()
    place.require_folder()
    plan = Plan(place, options.store)
    intent = restore_intent(plan, options)
    for entry in set(plan.hermes).intersection(intent.revived).difference(plan.merged):
        text = "Hermes still has this, so it only returns to the note"
        report.add(about(plan, Level.INFO, text, [Change((), (entry,))])._replace(key="applied"))
    if options.dry_run:
        preview(plan, intent.policy, "restore", report)
    else:
        advice = "" if plan.store == SOUL else " It waits in the note."
        with report.guard(), synced_run(place, plan.store, report) as run:
            report.add(*held_notices(*run.change(plan.store, intent), advice))
    return conclude(report, "Hermes already holds that.")


# ==================================================================================================
# Commands that only read: status, diff, log
# ==================================================================================================


def mark_words(old: str, new: str) -> str:
    """Return the new text with `[-removed-]` and `{+added+}` words."""
    import difflib

    before, after = (re.findall(rf"\s+|[^\W{UNSPACED}]+|.", text) for text in (old, new))
    if len(before) * len(after) > 250_000 or not words(old) & words(new):
        return f"[-{old}-]" * bool(old) + f"{{+{new}+}}" * bool(new)
    marked = []
    matcher = difflib.SequenceMatcher(str.isspace, before, after, autojunk=False)
    for tag, i, j, k, m in matcher.get_opcodes():
        gone, come = "".join(before[i:j]), "".join(after[k:m])
        changed = f"[-{gone}-]" * bool(gone) + f"{{+{come}+}}" * bool(come)
        marked.append(come if tag == "equal" else changed)
    return "".join(marked)


def mark_lines(old: str, new: str) -> str:
    """Like `mark_words`, but leave out the lines of a long text that did not change."""
    before, after = old.split("\n"), new.split("\n")
    if len(before) < 8:
        return mark_words(old, new)
    kept = set(before) & set(after)
    gone, come = ("\n".join(x for x in lines if x not in kept) for lines in (before, after))
    return mark_words(gone, come) or new


def change_lines(change: Change) -> list[str]:
    if len(change.old) == len(change.new) == 1:
        signed = [("~", mark_lines(change.old[0], change.new[0]))]
    else:
        signed = [("-", old) for old in change.old] + [("+", new) for new in change.new]
    return [f"  {sign} " + text.replace("\n", "\n    ") for sign, text in signed]


def change_data(change: Change) -> dict[str, Any]:
    return {"change": change.kind, "old": change.old, "new": change.new}


def place_data(place: Place) -> dict[str, Any]:
    return {
        "name": place.profile.name,
        "home": str(place.profile.home),
        "folder": str(place.folder),
    }


def ago(days: int | None) -> str:
    return "never" if days is None else f"{count(days, 'day')} ago" if days else "today"


def store_status(plan: Plan) -> dict[str, Any]:
    wrote = agent_wrote(plan.place.profile, plan.store)
    return {
        "entries": len(plan.hermes),
        "chars": size(plan.hermes),
        "limit": None if plan.store == SOUL else plan.limit,
        "waiting": plan.waiting_count,
        "unsynced": len(plan.unsynced),
        "days_since_agent_wrote": wrote and max(int((time.time() - wrote) // 86400), 0),
        "enabled": plan.place.profile.enabled(plan.store),
    }


def place_status(place: Place, report: Report) -> dict[str, Any]:
    place.require_folder()
    plans = survey(place, STORES, report, importing=True)
    for plan in plans:
        report.add(*age_notices(plan))
        if not (plan.frozen or plan.mass_removal):
            verdict = plain_import(place.profile, plan.store)(plan)
            report.add(*held_notices(plan, verdict))
        if plan.last.pauses and plan.pauses:
            doubts = " and ".join(plan.pauses)
            text = f"--two-way, if you use it, waits for an import after {doubts}."
            report.add(about(plan, Level.INFO, text))
    report.add(*attention(plans), *copy_notices(place))
    repo, record, commits = Repo.find(place.vault), place.record.path, []
    if repo:
        with report.guard():
            repo.require_settled()
        commits = repo.log("%h %cs %s", "-3", "--", repo.pathspec(place.folder)).splitlines()
    pending = list_folder(place.profile.home / "pending/memory")
    return {
        **place_data(place),
        "stores": {plan.store: store_status(plan) for plan in plans},
        "awaiting_approval": sum(name.endswith(".json") for name in pending),
        "conflict_copies": place.conflict_copies(),
        "last_sync": timestamp(record.stat().st_mtime) if record.exists() else None,
        "commits": commits,
    }


def store_status_lines(store: str, status: dict[str, Any]) -> Iterator[str]:
    chars, limit = status["chars"], status["limit"]
    if limit:
        amount = f"{chars:,} of {limit:,} characters, {count(status['entries'], 'entry')}"
        yield f"  {store:<6}  {gauge(100 * chars / limit)} {100 * chars // limit:>3}%  {amount}"
    else:
        yield f"  {store:<6}  {count(chars, 'character')}, no limit"
    facts = [
        "SWITCHED OFF in config.yaml" * (not status["enabled"]),
        f"agent last wrote {ago(status['days_since_agent_wrote'])}" * bool(limit),
        f"{count(status['waiting'], 'vault edit')} to import" * bool(status["waiting"]),
        f"{count(status['unsynced'], 'agent change')} to sync" * bool(status["unsynced"]),
    ]
    if any(facts):
        yield f"          {'; '.join(filter(None, facts))}"


def status_lines(status: dict[str, Any]) -> Iterator[str]:
    yield f"Profile {status['name']}: {status['folder']}\n"
    for store, numbers in status["stores"].items():
        yield from store_status_lines(store, numbers)
    yield ""
    if status["awaiting_approval"]:
        yield f"  {count(status['awaiting_approval'], 'memory write')} awaiting approval in Hermes"
    yield f"  Last sync: {(status['last_sync'] or 'never')[:16].replace('T', ' ')}"
    yield from (f"  {commit}" for commit in status["commits"])
    yield ""


def status_command(options: argparse.Namespace) -> Result:
    report, profiles = for_each_place(options, place_status)
    needs_attention = (
        any(notice.level is not Level.INFO for notice in report.notices)
        or any(status["awaiting_approval"] for status in profiles)
        or any(store["waiting"] for status in profiles for store in status["stores"].values())
    )
    report.code = 3 if options.check and needs_attention else 0
    lines = [line for status in profiles for line in status_lines(status)]
    return Result(report, lines, {"profiles": profiles, "needs_attention": needs_attention})


def diff_lines(plan: Plan, verdict: Verdict) -> Iterator[str]:
    label = plan.place.label(plan.store)
    if plan.collided:
        yield f"{label}: both sides changed the same lines. In Hermes:"
        yield from (line for c in find_changes(plan.base, plan.hermes) for line in change_lines(c))
        yield "In the vault:"
        yield from (line for c in find_changes(plan.base, plan.owner) for line in change_lines(c))
        return
    if plan.waiting_count:
        yield f"{label}: in the vault, waiting for import"
    for change in plan.waiting:
        yield from change_lines(change)
        if change in verdict.held:
            yield f"    (held: {verdict.held[change]})"
    if plan.reordered:
        yield "  ~ the entries are in a new order"
    if plan.unsynced:
        yield f"{label}: in Hermes, waiting for sync"
        yield from (line for change in plan.unsynced for line in change_lines(change))


def diff_command(options: argparse.Namespace) -> Result:
    lines: list[str] = []

    def read(place: Place, report: Report) -> dict[str, Any]:
        place.require_folder()
        stores = {}
        for plan in survey(place, chosen_stores(options), report, importing=True):
            verdict = plain_import(place.profile, plan.store)(plan)
            lines.extend(diff_lines(plan, verdict))
            report.add(*age_notices(plan), *standing_notices(plan), *stray_notices(plan))
            stores[plan.store] = {
                "waiting": [{**change_data(c), "held": verdict.held.get(c)} for c in plan.waiting],
                "unsynced": [change_data(change) for change in plan.unsynced],
                "reordered": plan.reordered,
            }
        return {**place_data(place), "stores": stores}

    report, profiles = for_each_place(options, read)
    report.code = 0
    nothing = [] if report.errors else ["Nothing is waiting on either side."]
    return Result(report, lines or nothing, {"profiles": profiles})


def store_and_text(arguments: Sequence[str], stores: Sequence[str]) -> tuple[Sequence[str], str]:
    """Read `[STORE] [TEXT]`."""
    if arguments and arguments[0].upper() in stores:
        return [arguments[0].upper()], " ".join(arguments[1:])
    return stores, " ".join(arguments)


def log_events(place: Place, options: argparse.Namespace) -> list[Event]:
    stores, text = store_and_text(options.words, STORES)
    since = options.since.timestamp() if options.since else 0
    piece, events = fold(text), list[Event]()
    for event in History(require_repo(place), place, stores).events():
        change = event.change
        if len(events) == options.n or event.version.seconds < since:
            break
        if options.removed:
            change = Change(tuple(forgotten([change])), ())
        if any(piece in fold(entry) if piece else True for entry in change.old + change.new):
            events.append(event._replace(change=change))
    return events


def log_lines(place: Place, events: list[Event]) -> Iterator[str]:
    for (version, store, source), group in groupby(events, lambda event: event[:3]):
        when = timestamp(version.seconds)[:16].replace("T", " ")
        yield f"{when}  {version.commit}  {place.label(store)}, {actor(source)}"
        yield from (line for event in group for line in change_lines(event.change))


def log_command(options: argparse.Namespace) -> Result:
    lines: list[str] = []

    def read(place: Place, _report: Report) -> dict[str, Any]:
        events = log_events(place, options)
        lines.extend(() if options.json else log_lines(place, events))
        rows = [
            {"commit": version.commit, "time": timestamp(version.seconds), "store": store}
            | {"source": source, **change_data(change)}
            for version, store, source, change in events
        ]
        return {**place_data(place), "events": rows}

    report, profiles = for_each_place(options, read)
    nothing = [] if report.errors else ["No changes found."]
    return Result(report, lines or nothing, {"profiles": profiles})


# ==================================================================================================
# init
# ==================================================================================================

SCHEDULE = "0 */6 * * *"
MARK = b"Part of hermes-memory-sync"
PINNED_FLAGS = ("two_way", "pull", "push", "whole_vault")
LAUNCHER = '''#!/usr/bin/env python3
"""{purpose} Part of hermes-memory-sync: `init` writes this file."""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
{settings}
from hermes_memory_sync import main

sys.exit(main(ARGUMENTS))
'''


def script_files() -> dict[str, bytes]:
    """Return the scripts that `init` installs. An engine that was copied alone has fewer."""
    launcher = LAUNCHER.format(purpose="Starts the engine.", settings="ARGUMENTS = sys.argv[1:]\n")
    sources = {
        "hermes_memory_sync.py": Path(__file__),
        "hermes-memory-sync.sh": own_file("hermes-memory-sync.sh"),
        "hermes-memory-archive.py": own_file(
            "hermes-memory-archive.py", "hermes_memory_archive.py"
        ),
    }
    copies = {name: path.read_bytes() for name, path in sources.items() if path}
    return {**copies, "hermes-memory-sync.py": launcher.encode()}


def install_script(path: Path, data: bytes, report: Report) -> None:
    old = read_file(path)
    if old is not None and MARK not in old:
        report.info(f"Your own {path.name} is kept as {back_up(path, old)}")
    if path.is_symlink():  # Hermes runs only real files, and the link's target is not ours.
        path.unlink()
    if old != data or not path.exists() or stat.S_IMODE(path.stat().st_mode) != 0o700:
        write_file(path, data, 0o700)


def wrapper_path(profile: Profile, vault: Path) -> Path:
    return profile.home / "scripts" / f"hermes-memory-sync-{digest(str(vault), 8)}.py"


def render_wrapper(arguments: list[str]) -> bytes:
    lines = "".join(f"    {argument!a},\n" for argument in arguments)
    settings = f'os.environ["HERMES_REAL_HOME"] = {str(real_home())!a}\nARGUMENTS = [\n{lines}]\n'
    # `hermes cron create` refuses a line with "kill" (so "skills"), "hermes" and "gateway" on it.
    settings = re.sub("(?i)k(?=ill)", lambda match: f"\\x{ord(match[0]):x}", settings)
    return LAUNCHER.format(purpose="Syncs one vault for cron.", settings=settings).encode()


def read_wrapper(path: Path) -> list[str]:
    """Return the arguments that a wrapper pins, or none if it is not as we write it."""
    import ast

    found = re.search(r"(?ms)^ARGUMENTS = (\[.*?^\])", decode(read_file(path) or b"", path))
    with suppress(ValueError, SyntaxError):
        return list(map(str, ast.literal_eval(found[1] if found else "[]")))
    return []


def pinned_arguments(profile: Profile, vault: Path, options: argparse.Namespace) -> list[str]:
    """Return the `sync` command line for cron: today's options, and the earlier ones otherwise."""
    earlier = parse_arguments(read_wrapper(wrapper_path(profile, vault)) or ["sync"])
    chosen = {
        **vars(earlier),
        **{k: value for k, value in vars(options).items() if value is not None},
    }
    everyone = options.all_profiles or (earlier.all_profiles and not options.profile)
    return [
        "sync",
        "--quiet",
        f"--hermes-home={profile.root}",
        "--all-profiles" if everyone else f"--profile={profile.name}",
        f"--vault={vault}",
        f"--folder={find_folder(profile, chosen['folder'])}",
        *(f"--{flag.replace('_', '-')}" for flag in PINNED_FLAGS if chosen[flag]),
        *([f"--warn-at={chosen['warn_at']:g}"] if chosen["warn_at"] else []),
    ]


def record_setting(profile: Profile, key: str, value: str, report: Report) -> None:
    if not profile.recorded(key):
        path = profile.home / ".env"
        data = read_file(path) or b""
        data = read_env(path).encode() if b"\0" in data else data
        separator = b"\n" if data and not data.endswith(b"\n") else b""
        write_file(path, data + separator + os.fsencode(dotenv_line(key, value)) + b"\n")
        report.info(f"Recorded {key} in {path}")


def cron_jobs(profile: Profile) -> list[dict[str, Any]]:
    return list(read_json(profile.home / "cron/jobs.json").get("jobs", []))


def find_job(profile: Profile, wrapper: Path) -> dict[str, Any] | None:
    scripts = ((job, os.path.basename(job.get("script") or "")) for job in cron_jobs(profile))
    return next((job for job, script in scripts if script == wrapper.name), None)


def register_job(profile: Profile, vault: Path, options: argparse.Namespace) -> dict[str, Any]:
    """Create or update the job. `hermes cron` exits 0 when it fails, so the job list decides."""
    wrapper = wrapper_path(profile, vault)
    job = find_job(profile, wrapper)
    if job:
        action = ["edit", job["id"]]
        action += [f"--schedule={options.schedule}"] if options.schedule else []
    else:
        slug = re.sub("[^A-Za-z0-9]+", "-", vault.name).strip("-").lower()
        name = f"memory-sync-{slug or 'vault'}"
        taken = any(other.get("name") == name for other in cron_jobs(profile))
        name += f"-{wrapper.stem[-4:]}" * taken
        action = ["create", options.schedule or SCHEDULE, f"--name={name}"]
    action += ["--no-agent", f"--script={wrapper.name}"]
    action += [f"--deliver={options.deliver}"] if options.deliver else []
    environment = {**os.environ, "HERMES_HOME": str(profile.root), "NO_COLOR": "1"}
    command = ["hermes", "-p", profile.name, "cron", *action]
    result = run_process(command, "hermes cron", SLOW_PROCESS_LIMIT, env=environment)
    job = find_job(profile, wrapper)
    failure = re.search(rb"Failed to .*", result.output)
    if job is None or failure or result.code:
        why = failure[0].decode(errors="replace").rstrip(":. ") if failure else result.complaint
        raise SyncError(f"hermes cron {action[0]}", why, "Check --schedule, then run init again.")
    return job


def gateway_runs(profile: Profile) -> bool:
    """Tell from its heartbeat or its process id whether a gateway would fire jobs."""
    with suppress(OSError):
        if time.time() - (profile.home / "cron/ticker_heartbeat").stat().st_mtime < 600:
            return True
    with suppress(OSError, SyncError, KeyError, ValueError, TypeError):
        if os.name == "posix":  # On Windows, signal 0 is not a mere question.
            os.kill(int(read_json(profile.home / "gateway.pid")["pid"]), 0)
            return True
    return False


def init_line(keeper: Profile, vault: Path, *more: str) -> str:
    """Return the `init` command that updates this very job."""
    everyone = "--all-profiles" in read_wrapper(wrapper_path(keeper, vault))
    home = [] if keeper.root == default_hermes_home() else ["--hermes-home", str(keeper.root)]
    named = keeper.needs_naming and not everyone
    profile = ["--profile", keeper.name] * named
    return shlex.join([*program("hermes-memory-sync"), "init", str(vault), *more, *home, *profile])


def hermes_line(profile: Profile, *arguments: str) -> str:
    named = ["-p", profile.name] * profile.needs_naming
    return shlex.join(["hermes", *named, *arguments])


def job_troubles(profile: Profile, vault: Path, job: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each reason why nobody would hear from this job, with its remedy."""
    if not job.get("enabled", True):
        yield "The job is paused.", f"Run: {hermes_line(profile, 'cron', 'resume', job['id'])}"
    if job.get("deliver") in (None, "local"):
        remedy = f"Name a chat, as in: {init_line(profile, vault, '--deliver', 'telegram')}"
        yield "Alerts would reach nobody: the job's delivery is local.", remedy
    if not gateway_runs(profile):
        remedy = f"Run: {hermes_line(profile, 'gateway', 'install')}"
        yield "No gateway is running, so the job will not fire.", remedy


def schedule_job(
    profile: Profile, vault: Path, options: argparse.Namespace, report: Report
) -> None:
    if options.no_cron or not shutil.which("hermes"):
        line = shlex.join([sys.executable, str(wrapper_path(profile, vault))]).replace("%", r"\%")
        schedule = options.schedule if len((options.schedule or "").split()) == 5 else SCHEDULE
        why = "No job was registered" if options.no_cron else "The hermes command was not found"
        report.info(f"{why}. For the system's cron, add this with crontab -e:\n  {schedule} {line}")
        return
    job = register_job(profile, vault, options)
    schedule, target = job["schedule"].get("display"), job.get("deliver")
    report.info(f"Job {job['name']}: schedule '{schedule}', alerts to '{target}'")
    report.add(*(Notice(Level.ADVICE, " ".join(t)) for t in job_troubles(profile, vault, job)))


def set_up_vault(profile: Profile, pinned: argparse.Namespace, report: Report) -> None:
    """Create and record the vault, and say where commands by hand would look elsewhere."""
    vault = Path(pinned.vault)
    make_folder(vault / pinned.folder)
    report.info(f"Vault: {vault}")
    keeper = Profile(profile.root, "default") if pinned.all_profiles else profile
    record_setting(keeper, VAULT_KEY, str(vault), report)
    if pinned.folder != DEFAULT_FOLDER and expand(keeper.recorded(VAULT_KEY)).resolve() == vault:
        record_setting(keeper, FOLDER_KEY, pinned.folder, report)
    for each in all_profiles(profile.root) if pinned.all_profiles else [profile]:
        with report.guard():
            usual = find_vault(each, None) / find_folder(each, None)
            if usual != vault / pinned.folder:
                options = shlex.join(["--vault", str(vault), "--folder", pinned.folder])
                options += f", or set {VAULT_KEY} and {FOLDER_KEY} in {each.home / '.env'}"
                report.info(
                    f"Commands by hand use {usual} ({each.name}). For this one, add {options}"
                )


def init_command(options: argparse.Namespace) -> Result:
    profile, report = choose_profile(options.hermes_home, options.profile), Report()
    vault = find_vault(profile, options.path or options.vault)
    arguments = pinned_arguments(profile, vault, options)
    pinned = parse_arguments([argument for argument in arguments if argument != "--quiet"])
    set_up_vault(profile, pinned, report)
    wrapper, scripts = wrapper_path(profile, vault), script_files()
    for name, data in {**scripts, wrapper.name: render_wrapper(arguments)}.items():
        install_script(wrapper.with_name(name), data, report)
    report.info(f"Installed in {wrapper.parent}: {', '.join([*scripts, wrapper.name])}")
    with report.guard():
        schedule_job(profile, vault, options, report)
    report.add(*sync_command(pinned).report.notices)  # Last: `hermes` may have written a SOUL.md.
    others = [p.name for p in all_profiles(profile.root) if not wrapper_path(p, vault).exists()]
    if others and not pinned.all_profiles:
        text = f"Profiles left out: {', '.join(others)}. To include them, add --all-profiles."
        report.add(Notice(Level.ADVICE, text))
    return Result(report)


# ==================================================================================================
# doctor
# ==================================================================================================


class Finding(NamedTuple):
    grade: str  # ok, warn, fail or fixed
    text: str
    remedy: str = ""
    fix: Callable[[], object] | None = None  # Where there is one, `--fix` is the remedy.


def as_warning(notice: Notice) -> Finding:
    problem, _, remedy = notice.text.partition(". ")
    return Finding("warn", f"{problem}.", remedy)


def job_keeper(place: Place) -> Profile:
    """Return the profile whose cron syncs this place: its own, unless another's job covers all."""
    for profile in [place.profile, *all_profiles(place.profile.root)]:
        arguments = read_wrapper(wrapper_path(profile, place.vault))
        if "--all-profiles" in arguments or f"--profile={place.profile.name}" in arguments:
            return profile
    return place.profile


def own_job(profile: Profile) -> dict[str, Any] | None:
    """Return a job whose wrapper was written by hand."""
    for job in cron_jobs(profile):
        script = read_file(profile.home / "scripts" / job["script"]) if job.get("script") else None
        if script and re.search(rb"hermes.memory.sync", script) and MARK not in script:
            return job
    return None


def check_job(place: Place) -> Iterator[Finding]:
    keeper = job_keeper(place)
    init = f"Run: {init_line(keeper, place.vault)}"
    job = find_job(keeper, wrapper_path(keeper, place.vault)) or own_job(keeper)
    if job is None:
        yield Finding("warn", "No Hermes cron job syncs this vault.", init)
        return
    if not (keeper.home / "scripts" / job["script"]).exists() or not job.get("no_agent"):
        yield Finding("fail", "The job's script is missing, or it is not a no-agent job.", init)
    if job.get("last_status") not in (None, "ok"):
        text = f"The job's last run failed: {excerpt(str(job.get('last_error')), 300)}"
        again = hermes_line(keeper, "cron", "run", job["id"])
        yield Finding("fail", text, f"Mend that, then run: {again}")
    if job.get("last_delivery_error"):
        text = f"The job's last message was not delivered: {excerpt(job['last_delivery_error'])}"
        yield Finding("fail", text, f"{init} --deliver TARGET")
    yield from (Finding("warn", *trouble) for trouble in job_troubles(keeper, place.vault, job))


def loose_mode(path: Path, bits: int, grade: str, text: str) -> Iterator[Finding]:
    """Yield a finding if a file's mode has any of these bits."""
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() and os.name == "posix" else 0
    if mode & bits:
        yield Finding(grade, f"{path} {text}.", fix=lambda: path.chmod(mode & ~bits))


def check_scripts(place: Place) -> Iterator[Finding]:
    wrapper = wrapper_path(job_keeper(place), place.vault)
    scripts = {wrapper.with_name(name): data for name, data in script_files().items()}
    if old := [path.name for path, data in scripts.items() if read_file(path) != data]:
        text = f"Missing or out of date in {wrapper.parent}: {', '.join(old)}."
        yield Finding("warn", text, f"Run: {init_line(job_keeper(place), place.vault)}")
    for path in [wrapper.parent, wrapper.with_name("__pycache__"), wrapper, *scripts]:
        yield from loose_mode(path, 0o022, "fail", "is writable by others, and cron runs it")


def check_permissions(place: Place) -> Iterator[Finding]:
    owner = place.profile.home.stat().st_uid
    for store in MEMORIES:
        memory = place.profile.memory_file(store)
        if memory.exists() and memory.stat().st_uid != owner:
            text = (
                f"{memory} has another owner than its home. Hermes overwrites what it cannot open."
            )
            yield Finding("fail", text, f"Run: chown {owner} {shlex.quote(str(memory))}")
        for path in (memory, place.note(store)):
            yield from loose_mode(path, 0o077, "warn", "is open to other users")


def mend_memory(profile: Profile, store: str) -> None:
    with take_turn(profile), profile.lock(store):
        path = profile.memory_file(store)
        raw = read_file(path)
        if (mended := render_memory(store, parse_memory(store, raw, path))) != raw:
            write_memory(profile, store, raw, mended)


def check_memory_file(profile: Profile, store: str) -> Iterator[Finding]:
    path = profile.memory_file(store)
    raw = read_file(path) or b""
    entries, text = parse_memory(store, raw, path), decode(raw, path)
    mendable = parse_memory(store, render_memory(store, entries), path) == entries
    remedy = "Remove the stray § line or U+FEFF by hand."
    fix = partial(mend_memory, profile, store) if mendable else None
    if raw.startswith("\ufeff".encode()):
        yield Finding(
            "fail", f"{path} starts with a BOM, so its first entry is blocked.", remedy, fix
        )
    if text.strip() != DELIMITER.join(filter(None, map(str.strip, text.split(DELIMITER)))):
        yield Finding(
            "fail", f"{path} has drift, so Hermes refuses replace and remove.", remedy, fix
        )
    if entries and entries[-1].endswith("\n§"):
        problem = f"{path} ends in a § line, which will garble the next entry."
        yield Finding("warn", problem, "Delete that line.")
    if any(len(entry) > profile.limit(store) for entry in entries):
        problem = f"{path} has one entry over the whole limit, which Hermes counts as drift."
        yield Finding("fail", problem, "Split it in the note and import, or raise the limit.")


def as_findings(check: Callable[..., Iterable[Finding]], *arguments: object) -> Iterator[Finding]:
    """Run a check. One that cannot be run has found something too."""
    try:
        yield from check(*arguments)
    except (SyncError, OSError) as raised:
        error = explain(raised)
        yield Finding("fail", f"{error.where}: {error.cause}.", error.remedy)


def check_memory(place: Place) -> Iterator[Finding]:
    for store in MEMORIES:
        yield from as_findings(check_memory_file, place.profile, store)


def check_limits(place: Place) -> Iterable[Finding]:
    for store in MEMORIES:
        place.profile.limit(store)
    require_valid_yaml(place.profile)
    return ()


def check_notes(place: Place) -> Iterator[Finding]:
    def check(store: str) -> Iterator[Finding]:
        for notice in standing_notices(Plan(place, store)):
            yield as_warning(notice)

    place.require_folder()
    for store in STORES:
        yield from as_findings(check, store)


def hermes_entries(profile: Profile) -> dict[str, list[str]]:
    """Return the entries of each store that can be read. Another check reports the rest."""
    entries = {}
    for store in STORES:
        with suppress(SyncError, OSError):
            entries[store] = parse_memory(store, read_file(profile.memory_file(store)), "")
    return entries


def check_scanner(place: Place) -> Iterator[Finding]:
    for store, entries in hermes_entries(place.profile).items():
        hits = scan(place.profile, store, entries)
        if hits is None:
            text = "Hermes's scanner cannot be reached: imports are screened for hidden text only."
            yield Finding("warn", text, "Put the hermes command on the PATH.")
            return
        for number, patterns in enumerate(hits, 1):
            if patterns:
                text = f"Hermes keeps {store} entry {number} out of the prompt ({patterns[0]})."
                yield Finding("warn", text, "Reword it in the note, then run import.")


def check_credentials(place: Place) -> Iterator[Finding]:
    for store, entries in hermes_entries(place.profile).items():
        for number in (n for n, entry in enumerate(entries, 1) if find_credentials(entry)):
            remedy = "Remove it from the note, run import, and replace the credential."
            yield Finding("warn", f"{store} entry {number} seems to hold a credential.", remedy)


def check_repository(place: Place) -> Iterator[Finding]:
    repo = require_repo(place)
    repo.require_settled()
    if (lock := repo.git_dir / "index.lock").exists():
        yield Finding("fail", f"{lock} blocks every commit.", "If no git is running, delete it.")
    if repo.ask("check-ignore", "--no-index", repo.relative(place.note("USER"))):
        yield Finding("fail", f"{place.folder} is git-ignored.", UNIGNORE)


def count_plain(repo: Repo, paths: list[Path]) -> int:
    """Return how many versions of these files history holds unencrypted."""
    blobs = repo.blobs(version.new for version in repo.versions(paths)) if paths else {}
    return sum(not is_encrypted(blob) for blob in blobs.values() if blob)


def check_filter(place: Place) -> Iterator[Finding]:
    repo = Repo.find(place.vault) if place.vault.is_dir() else None
    if repo:
        require_encryption(repo, place, archive=True)
        filtered = [place.note(store) for store in MEMORIES if repo.filters[place.note(store)]]
        if plain := count_plain(repo, filtered):
            text = (
                f"The notes have a filter, but history has {count(plain, 'version')} in plain text."
            )
            yield Finding("warn", text, "Start a new history, as docs/security.md describes.")


def check_remote(place: Place) -> Iterator[Finding]:
    repo = Repo.find(place.vault) if place.vault.is_dir() else None
    if repo and repo.ask("remote"):
        remote, _ = find_upstream(repo)
        repo.git("ls-remote", remote, "HEAD")
        if count_plain(repo, [place.top]) and (address := public_address(repo, remote)):
            yield Finding("fail", f"The remote is public: anyone can read {address}", MAKE_PRIVATE)


def check_copies(place: Place) -> Iterator[Finding]:
    return map(as_warning, copy_notices(place))


CHECKS = {
    "job": (check_job, "The cron job is in order."),
    "scripts": (check_scripts, "The installed scripts are current, and only you can change them."),
    "permissions": (check_permissions, "Memory files and notes are private."),
    "memory": (check_memory, "The memory files have no drift, BOM or bad bytes."),
    "limits": (check_limits, "The limits can be read."),
    "notes": (check_notes, "The notes can be read, and none waits for a decision."),
    "scanner": (check_scanner, "Hermes's scanner blocks no entry."),
    "credentials": (check_credentials, "No entry looks like a credential."),
    "repository": (check_repository, "The repository is ready for commits."),
    "filter": (check_filter, "No filter is named, or it works."),
    "remote": (check_remote, "There is no remote, or it answers and is not public."),
    "copies": (check_copies, "There are no conflict copies."),
}


def examine(place: Place, fix: bool, report: Report) -> dict[str, Any]:
    rows = []
    for name, (check, fine) in CHECKS.items():
        for finding in list(as_findings(check, place)) or [Finding("ok", fine)]:
            if finding.fix:
                finding = finding._replace(remedy=f"Run: {place.command('doctor', '--fix')}")
            if fix and finding.fix:
                with report.guard():
                    finding.fix()
                    finding = Finding("fixed", f"No longer so: {finding.text}")
            grade, text, remedy, _ = finding
            rows.append({"check": name, "grade": grade, "text": text, "remedy": remedy})
    return {**place_data(place), "findings": rows}


def doctor_command(options: argparse.Namespace) -> Result:
    report, profiles = for_each_place(
        options, lambda place, into: examine(place, options.fix, into)
    )
    lines = []
    for profile in profiles:
        lines.append(f"Profile {profile['name']}: {profile['folder']}")
        for row in profile["findings"]:
            lines.append(f"  {row['grade']:<5}  {row['check']:<11}  {row['text']}")
            lines += [f"{'':22}{row['remedy']}"] * bool(row["remedy"])
    grades = {row["grade"] for profile in profiles for row in profile["findings"]}
    report.code = 3 if grades & {"warn", "fail"} else 0
    return Result(report, lines, {"profiles": profiles})


# ==================================================================================================
# demo
# ==================================================================================================

DEMO_MEMORY = {
    "USER": ["Prefers short, direct answers", "Lives in Surabaya", "Drinks coffee without sugar"],
    "MEMORY": ["The blog deploys with `make publish`", "Backups run at 02:00 to the attic disk"],
    "SOUL": ["You are a calm, practical assistant."],
}
DEMO_SKILL = (
    "---\nname: water-plants\ndescription: Plan the week's watering\n---\nCheck the soil.\n"
)


def demo_command(options: argparse.Namespace) -> Result:
    import tempfile

    folder = Path(options.path or tempfile.mkdtemp(prefix="hermes-memory-demo-")).resolve()
    if list_folder(folder):
        raise SyncError(folder, "is not empty", "Name a new folder.")
    profile, report, lines = Profile(folder / "hermes", "default"), Report(), list[str]()
    place = Place(profile, folder / "vault", "_hermes")
    for store, entries in DEMO_MEMORY.items():
        write_file(profile.memory_file(store), render_memory(store, entries))
    write_file(profile.home / "skills/garden/water-plants/SKILL.md", DEMO_SKILL.encode())
    make_folder(place.vault)
    where = [f"--hermes-home={profile.home}", f"--vault={place.vault}", "--folder=_hermes"]

    def step(story: str, *commands: str) -> None:
        lines.append(f"# {story}\n")
        for command in commands:
            parsed = parse_arguments([command, *where])
            result = parsed.run(parsed)
            report.add(*result.report.errors)
            pins = shlex.join(find_place(profile, parsed).pins)
            output = "\n".join(result_lines(result)).replace(pins, "...")
            lines.extend([f"$ hermes-memory-sync {command}", output, ""])

    step("An agent has learned a few things. Put them in the vault.", "sync")
    note, memory = place.note("USER"), profile.memory_file("USER")
    lines.extend([f"$ cat {note}", note.read_text("utf-8")])
    write_file(note, note.read_bytes().replace(b"Surabaya", b"Bandung"))
    write_file(memory, render_memory("USER", [*DEMO_MEMORY["USER"], "Has a cat called Miso"]))
    step("You correct a fact in Obsidian. Meanwhile the agent learns another.", "diff")
    step("Neither overwrites the other.", "import", "status", "log")
    lines.append(f"Open {place.vault} in Obsidian, or go on with any command and these options:")
    return Result(report, [*lines, f"  {shlex.join(where)}"])


# ==================================================================================================
# Output
# ==================================================================================================

COLOURS = {
    r"^  \+ .*|\{\+.*?\+\}|^  (ok|fixed) ": "32",
    r"^  - .*|\[-.*?-\]|^  fail |^error:": "31",
    r"^  warn ": "33",
}
# Hermes swaps a failed job's output for a false provider error if it holds any of these.
PROVIDER_WORDS = r"(?i)(4)(?=29)|\b(4)(?=0[13]\b)|(time)(?=out)|(auth)(?=enticat|oriz)"
CHAT_LENGTH = 145


def printable(text: str) -> str:
    """Return the text with control and invisible characters spelled out."""
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(f"[{INVISIBLE}\ud800-\udfff]", lambda match: f"<U+{ord(match[0]):04X}>", text)


def for_cron(text: str, failed: bool) -> str:
    """Return the text so that Hermes neither obeys nor replaces it."""
    text = re.sub(r"(?i)(MEDIA)(?=:)|(\[)(?=SILENT\])", r"\g<0> ", text)
    if failed:
        text = re.sub(r"(?i)(timed|rate|usage) (out|limit)", r"\1-\2", text)
        text = re.sub(PROVIDER_WORDS, r"\g<0>-", text)
    return text


def result_lines(result: Result) -> Iterator[str]:
    yield from result.lines
    for notice in result.report.notices:
        if notice.level is not Level.ERROR:
            yield notice.text
            yield from (line for change in notice.changes for line in change_lines(change))


def emit(text: str, stream: TextIO | None) -> None:
    if stream is None:  # Closed by whoever started us.
        return
    text = printable(text.rstrip("\n"))
    if "utf" not in (stream.encoding or "").lower():
        text = text.replace("█", "#").replace("░", ".")
    if stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        for pattern, colour in COLOURS.items():
            text = re.sub(f"(?m){pattern}", f"\x1b[{colour}m\\g<0>\x1b[0m", text)
    if text:
        encoding = stream.encoding or "ascii"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def show(result: Result, options: argparse.Namespace) -> int:
    """Print a command's result, and return its exit code."""
    report, errors, quiet = result.report, result.report.errors, getattr(options, "quiet", False)
    if getattr(options, "json", False):
        notices = [{"level": n.level.name.lower(), "text": n.text} for n in report.notices]
        output = json.dumps({**(result.data or {}), "notices": notices}, indent=2)
    else:
        output = "\n".join(result_lines(result))
    complaints = "\n".join(f"error: {notice.text}" for notice in errors)
    if quiet:
        complaints = "\n".join(n.text if len(n.text) <= CHAT_LENGTH else n.brief for n in errors)
        output, complaints = (for_cron(text, bool(errors)) for text in (output, complaints))
    try:
        emit(output, sys.stdout)
    except OSError:  # As in `log | head`. Spare Python the same error when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    emit(complaints, sys.stderr)
    return 0 if quiet and not errors else report.exit_code


# ==================================================================================================
# The command line
# ==================================================================================================

Options = dict[str, dict[str, Any]]


class Command(NamedTuple):
    run: Callable[[argparse.Namespace], Result]
    summary: str
    options: Options
    examples: Sequence[str]


def switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


def toggle(text: str) -> dict[str, Any]:
    """Return a flag with a `--no-` form, so that `init` can tell "off" from "as before"."""
    return {"action": argparse.BooleanOptionalAction, "help": text}


def valued(metavar: str, text: str, convert: Callable[[str], object] = str) -> dict[str, Any]:
    def checked(value: str) -> object:
        with suppress(ValueError):
            if value and (converted := convert(value)) is not None:
                return converted
        raise argparse.ArgumentTypeError(f"cannot use {value!r}. Expected: {text}")

    return {"metavar": metavar, "help": text, "type": checked}


def store_argument(stores: Sequence[str], **more: Any) -> dict[str, Any]:
    def name(value: str) -> str | None:
        return value.upper() if value.upper() in stores else None

    return {**valued("STORE", f"one of {', '.join(stores)}, in any letter case", name), **more}


def percentage(value: str) -> float | None:
    number = float(value.rstrip("%"))
    return number if 1 <= number <= 100 else None


def repeating(value: str) -> str | None:
    return value if value.startswith("every ") or len(value.split()) == 5 else None


PLACE_OPTIONS: Options = {
    "--vault": valued("PATH", f"the Obsidian vault (default: {VAULT_KEY})"),
    "--folder": valued("NAME", f"our folder in the vault (default: {FOLDER_KEY}, or _hermes)"),
    "--hermes-home": valued("PATH", "the Hermes home (default: HERMES_HOME, or ~/.hermes)"),
    "--profile": valued("NAME", "one profile; the root is called default"),
    "--all-profiles": switch("every profile"),
}
SYNC_OPTIONS: Options = {
    "--two-way": toggle("also import the vault's edits, where nothing is in doubt"),
    "--pull": toggle("merge the git upstream first"),
    "--push": toggle("push afterwards"),
    "--whole-vault": toggle("commit the rest of the vault too"),
    "--warn-at": valued("PERCENT", "fullness to alert at, from 1 to 100 (default: 90)", percentage),
}
JSON: Options = {"--json": switch("print JSON")}
DRY_RUN: Options = {"--dry-run": switch("show what would change, and change nothing")}
TRUST: Options = {"--trust": switch("let through text that screening would hold")}
ANY_STORE: Options = {"store": store_argument(STORES, nargs="?")}

COMMANDS = {
    "sync": Command(
        sync_command,
        "bring the agent's changes into the vault, and commit",
        {
            **SYNC_OPTIONS,
            "--quiet": switch("for cron: print only what needs a person, once"),
            "--defer-alerts": switch("for hooks: print only errors, and leave alerts to --quiet"),
        },
        ["sync", "sync --all-profiles --vault ~/Notes", "sync --pull --two-way --push --quiet"],
    ),
    "export": Command(
        partial(sync_command, commit=False), "like sync, without the commit", {}, ["export"]
    ),
    "import": Command(
        import_command,
        "give the vault's edits to the agent",
        {
            **ANY_STORE,
            **DRY_RUN,
            "--force": switch("allow a mass removal, or take the note's side of a SOUL collision"),
            **TRUST,
        },
        ["import --dry-run", "import USER"],
    ),
    "status": Command(
        status_command,
        "show how full each store is, and what waits",
        {"--check": switch("exit 3 if anything needs attention"), **JSON},
        ["status", "status --all-profiles --json"],
    ),
    "diff": Command(diff_command, "show what waits on each side", {**ANY_STORE, **JSON}, ["diff"]),
    "log": Command(
        log_command,
        "show when entries were added, edited and removed",
        {
            "words": {
                "nargs": "*",
                "metavar": "[STORE] TEXT",
                "help": "a store, text to find, or both",
            },
            "--removed": switch("only entries that were removed"),
            "--since": valued("DATE", "a date such as 2026-06-28, or '3 days ago'", parse_date),
            "-n": valued(
                "N", "the most changes to show", lambda n: int(n) if int(n) >= 0 else None
            ),
            **JSON,
        },
        ["log USER coffee", "log --removed --since '2 weeks ago'"],
    ),
    "restore": Command(
        restore_command,
        "bring back one entry, or a whole version",
        {
            "store": store_argument(STORES),
            "--entry": valued("TEXT", "a unique piece of the entry, or its id"),
            "--from": valued("VERSION", "a commit, a date or a backup file"),
            "--keep": switch("with --from: add that version's entries, and remove none"),
            **DRY_RUN,
            **TRUST,
        },
        ["restore USER --entry coffee", "restore MEMORY --from 2026-06-28 --dry-run"],
    ),
    "init": Command(
        init_command,
        "set up the vault, the scripts and the cron job",
        {
            "path": {**valued("VAULT", "the vault, which is created if need be"), "nargs": "?"},
            **SYNC_OPTIONS,
            "--schedule": valued(
                "WHEN", f"five cron fields or 'every 6h' (default: {SCHEDULE})", repeating
            ),
            "--deliver": valued("TARGET", "where Hermes sends alerts, such as telegram"),
            "--no-cron": switch("register no job"),
        },
        ["init ~/Notes --deliver telegram", "init --two-way --all-profiles"],
    ),
    "doctor": Command(
        doctor_command,
        "check the whole set-up",
        {"--fix": switch("mend permissions, a BOM and spacing drift, after a backup"), **JSON},
        ["doctor", "doctor --fix"],
    ),
    "demo": Command(
        demo_command,
        "try it all on a sample, with no Hermes",
        {"path": {**valued("DIR", "a new folder (default: a temporary one)"), "nargs": "?"}},
        ["demo"],
    ),
}


class Program(NamedTuple):
    name: str
    summary: str
    commands: dict[str, Command]

    def parser(self, name: str = "") -> argparse.ArgumentParser:
        """Return one command's parser, or without a name the one that lists them all."""
        commands = {name: self.commands[name]} if name else self.commands
        examples = [e for c in commands.values() for e in (c.examples if name else c.examples[:1])]
        listing = "".join(f"\n  {key:<9}{command.summary}" for key, command in commands.items())
        parser = argparse.ArgumentParser(
            prog=f"{self.name} {name}".strip(),
            usage=None if name else "%(prog)s COMMAND [options]",
            description=commands[name].summary if name else f"{self.summary}\n\ncommands:{listing}",
            epilog="examples:" + "".join(f"\n  {self.name} {example}" for example in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        own = commands[name].options if name else {}
        for option, settings in (own | PLACE_OPTIONS).items():
            parser.add_argument(option, **settings)
        parser.add_argument("--version", action="version", version=f"{self.name} {__version__}")
        return parser

    def parse(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Parse a command line whose options may stand before or after the command."""
        tables = [PLACE_OPTIONS, *(command.options for command in self.commands.values())]
        takes_value = {key for t in tables for key in t if key[0] == "-" and "metavar" in t[key]}
        for index, word in enumerate(arguments):
            if word in self.commands and (index == 0 or arguments[index - 1] not in takes_value):
                parser = self.parser(word)
                options = parser.parse_intermixed_args(
                    [*arguments[:index], *arguments[index + 1 :]]
                )
                if options.profile and options.all_profiles:
                    parser.error("give --profile or --all-profiles, not both")
                options.run, options.parser = self.commands[word].run, parser
                return options
        parser = self.parser()
        unknown = parser.parse_known_args(arguments)[1]
        problem = f"unknown command {unknown[0]!r}" if unknown else "a command is needed"
        return parser.error(f"{problem}: one of {', '.join(self.commands)}. See --help")

    def run(self, arguments: Sequence[str] | None) -> int:
        """Run a command line and return its exit code. No failure ends in a traceback."""
        report = Report()
        try:
            options = self.parse(sys.argv[1:] if arguments is None else arguments)
            result = Result(report)
            try:
                with report.guard():
                    result = options.run(options)
            except UsageError as error:
                options.parser.error(str(error))
            except (Exception, KeyboardInterrupt) as error:
                remedy = "No entry is lost. Run again, and report this if it stays."
                report.error(SyncError(self.name, f"stopped by {excerpt(repr(error))}", remedy))
            return show(result, options)
        except SystemExit as stop:  # From argparse.
            return int(stop.code or 0)


SYNC = Program(
    "hermes-memory-sync",
    "Keep Hermes Agent's memory in an Obsidian vault. To make room: hermes-memory-archive.",
    COMMANDS,
)


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    return SYNC.parse(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line (by default `sys.argv`), and return its exit code."""
    return SYNC.run(arguments)


if __name__ == "__main__":
    sys.exit(main())

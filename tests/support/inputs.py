"""Inputs that several tests, and the benchmark, share."""

import hermes_memory_sync as engine
from support.programs import PROJECT

SAMPLES = sorted((PROJECT / "tests/samples").glob("*.md"))
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "requoted": lambda text: (
        text.replace("revision: ", "'revision': \"")
        .replace("\n---\n\n## Entry 1", '"\ntags:\n  - ai\n---\n## Entry 1')
        .encode()
    ),
}
PIECES = [
    *["---", "***", "___", "§", "## Entry 2", "### entry", "```", "````", "~~~", "```verbatim"],
    *["%%", "`", "``", " ^abc123", "^abcdef", "<b>", "![x](y)", "<<<<<<< a", ">>>>>>> b", "\\"],
    *["revision: r0123456789", "source: hermes-agent", engine.EMPTY_HINT, "tea", "茶", "👩‍🍳"],
    *["\n"] * 12,
    *[
        "\n\n",
        " ",
        "  ",
        "\t",
        "\x0b",
        "\x0c",
        "\x1c",
        "\x85",
        "\u2028",
        "\u00a0",
        "\x00",
        "\ufeff",
    ],
]


def random_memory(rng):
    texts = ("".join(rng.choices(PIECES, k=rng.randrange(1, 9))) for _ in range(rng.randrange(6)))
    return "\n§\n".join(["first", *texts, "last"]).encode()


def awkward(size):
    """Return what Hermes holds, and what the owner types in its place, at about `size` bytes."""
    spans = size // 60 * 4  # So that every comment and fence is closed.
    trails = [f"Trail {n} is best walked before the midday heat" for n in range(size // 300)]
    runs = " ".join("`" * length for length in range(1, int(size**0.5)))
    return {
        "one huge line": (["word " * (size // 5) + "end"], ["word " * (size // 5) + "other"]),
        "a run of backticks": (["a" + "`" * (spans // 2)], ["b" + "`" * (spans // 2)]),
        "many code spans": (["a" + " `" * spans], ["b" + " `" * spans]),
        "backtick runs of all lengths": (["a"], [f"b {runs}"]),
        "many comments": (["a" + "%%" * spans], ["b" + "%%" * spans]),
        "many fences": (["a" + "\n```" * (spans // 2)], ["b" + "\n```" * (spans // 2)]),
        "blank space": (["a" + " " * size + "^b"], ["c" + " " * size + "^d"]),
        "many lines": (["a\n" * (size // 2) + "b"], ["a\n" * (size // 2) + "c"]),
        "many lookalikes": (trails, [f"{trail} in June" for trail in trails]),
    }

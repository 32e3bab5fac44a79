"""Finding the home, the profile, the vault and the limits, checked against Hermes's own readers."""

import json
import os

import pytest
from support.world import FOUR

import hermes_memory_sync as engine

KEY = "OBSIDIAN_VAULT_PATH"
ENV_FILES = [
    *[f"{KEY}=/a/b", f"export {KEY}=/a/b\n", f"  {KEY} = /a/My Vault  \n", f"{KEY}=/a/b # note"],
    *[f'{KEY}="/a/b c" # note', f"{KEY}='/a/#b'", f"{KEY}=/a/b#c", f"{KEY}=/old\n{KEY}=/new"],
    *[f'{KEY}="C:\\temp\\Vault"', f"{KEY}='C:\\temp'", f"{KEY}=C:\\temp", f"#{KEY}=/a", f"{KEY}="],
    *[f"{KEY}=$HOME/My Vault", f"{KEY}=${{HOME}}/v", f"A=/a\n{KEY}=${{A}}/v", f"{KEY}=~/v"],
    *[f"{KEY}=${{NONE:-/d}}/v", f"{KEY}=/a/Catatan é 笔记", f"{KEY}_2=/x\nMY_{KEY}=/y"],
    *[f'PEM="one\n{KEY}=/inside\ntwo"\n', f"not a setting\n{KEY}=/a", f"{KEY}=/a/it's"],
    *(engine.Dotenv.line(KEY, path) for path in ('/a/it\'s "$x" ${y} #z', "/a\\b\\t", "/a ${b}")),
]
ENCODINGS = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_env_files_read_as_hermes_reads_them(world, monkeypatch, encoding):
    from hermes_cli.env_loader import load_hermes_dotenv

    for text in ENV_FILES:
        # Hermes loses the first line to a BOM, and we do not.
        (world.home / ".env").write_bytes(ENCODINGS[encoding](f"# Mine\n{text}"))
        ours = engine.Profile(world.home, "default").config.setting(KEY)
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", dict(os.environ))
            load_hermes_dotenv(hermes_home=world.home)
            assert ours == os.environ.get(KEY, ""), text


@pytest.mark.parametrize("path", ['/a/it\'s "$x" ${y} #z', "/a\\b\\t", "/a ${b}"])
def test_a_line_that_we_write_reads_back(path):
    assert engine.Dotenv(engine.Dotenv.line(KEY, path).encode(), "").get(KEY, {}) == path


@pytest.mark.parametrize("line", [f'{KEY}="/a/b', f"{KEY}: /a", f"{KEY.lower()}=/a"])
def test_an_env_line_that_hermes_skips_is_named_and_not_shown(world, line):
    (world.home / ".env").write_text(f"API_KEY=hush\n{line}\n")
    errors = world.run("sync", code=1).stderr
    assert ".env:2: Hermes cannot read this line" in errors and "hush" not in errors


READABLE = [
    *["", "memory:\n", "model: x\n", "memory:\n  user_char_limit: 8000 # note\n"],
    *["memory:\n    user_char_limit:   8_000\n", "memory: {user_char_limit: 8000, a: [1, 2]}"],
    *['memory: {"user_char_limit":8000}', "memory: {\n  a: 1, # x\n  user_char_limit: 8000\n}\n"],
    *["memory:\n  user_char_limit: 1\nmemory:\n  user_char_limit: 8000", "user_char_limit: 8000"],
    *["memory:\n  user_char_limit: 1\nmemory:\n  provider: x", "Memory:\n  user_char_limit: 8000"],
    *["---\n'memory': # mine\n\n# x\n  \"user_char_limit\" : +8000", "a:\n  memory:\n    b: 1\n"],
    *["memory:\n  user_char_limit:\n    8000\n", "memory: &m\n  user_char_limit: 8000\n"],
    *["memory:\n  # user_char_limit: 8000\n  a: 1", "  memory:\n    user_char_limit: 8000\n"],
    *[f"memory:\n  a: 1\n{key}:\n  user_char_limit: 1\n" for key in ("a/b", "'x y!'", "é", "+1")],
    *["note: |\n  memory:\n    user_char_limit: 1\n", '{"memory": {"user_char_limit": 8000}}'],
]


@pytest.mark.parametrize("encoding", ["utf-8", "bom", "crlf"])
def test_limits_read_as_hermes_reads_them(world, monkeypatch, encoding):
    for number, text in enumerate(READABLE):
        home = world.but(home=f"home{number}").home
        (home / "config.yaml").write_bytes(ENCODINGS[encoding](text))
        monkeypatch.setenv("HERMES_HOME", str(home))
        from hermes_cli.config import load_config

        theirs = load_config()["memory"] or {"user_char_limit": 1375}
        assert (
            engine.Profile(home, "default").config.limit(engine.USER) == theirs["user_char_limit"]
        ), text


@pytest.mark.parametrize(
    "section",
    [
        *(f"\n  user_char_limit: {v}" for v in ('"8000"', "8,000", "${N}", "null", "", "010", "0")),
        *["\n  user_char_limit:8000", "\n\tuser_char_limit: 8000", " *other", "\n  <<: *other"],
    ],
)
def test_a_limit_that_cannot_be_read_is_never_the_default(synced, section):
    synced.append("Owns a cat")
    (synced.home / "config.yaml").write_text(f"memory:{section}\n")
    assert "config.yaml:" in synced.run("import", code=1).stderr
    assert synced.memory() == FOUR


def test_the_managed_config_wins_key_by_key(world):
    world.set_limits(USER=3000, MEMORY=4000)
    (world.root / "managed").mkdir()
    (world.root / "managed/config.yaml").write_text("memory:\n  user_char_limit: 500\n")
    theirs = json.loads(world.hermes("config", "get", "memory", "--json"))
    ours = [store["limit"] for store in world.json("status")["stores"].values()]
    assert ours[:2] == [theirs["user_char_limit"], theirs["memory_char_limit"]] == [500, 4000]


def test_the_order_in_which_the_vault_is_looked_up(world):
    work = world.but(profile="work")

    def vault(*arguments, **env):
        return work.json("status", *arguments, env=env)["folder"].split("/")[-4]

    for name in ("a b", "c", "d é", "e", "f"):
        (world.root / name).mkdir()
    assert vault() == "Obsidian Vault"
    (world.home / ".env").write_text(f"{KEY}=$HOME/a b\n")
    assert vault() == "a b"
    work.hermes("config", "set", KEY, "~/d é")
    assert vault() == "d é"
    (work.home / ".env").write_text(f"{KEY}=${{HOME}}/c\n")
    assert vault() == "c"
    assert vault(OBSIDIAN_VAULT_PATH="$HOME/e") == "e"
    assert vault("--vault", "f", OBSIDIAN_VAULT_PATH="$HOME/e") == "f"


def test_the_real_home_counts_where_hermes_replaced_home(synced):
    env = {"HOME": synced.home / "home", "HERMES_REAL_HOME": synced.root}
    assert synced.json("status", env=env)["folder"] == str(synced.folder)


def test_the_profile_is_chosen_as_hermes_chooses_it(world):
    work, play = world.but(profile="work"), world.but(profile="play")
    assert world.json("status")["name"] == "default"
    (world.home / "active_profile").write_text("work\n")
    assert world.json("status", env={"HERMES_HOME": world.home})["home"] == str(work.home)
    assert world.json("status", env={"HERMES_HOME": play.home})["name"] == "play"
    assert (
        world.json("status", "--profile=default", "--hermes-home", play.home)["name"] == "default"
    )
    assert "default, play, work" in world.run("status", "--profile", "../x", code=1).stderr


def test_each_of_four_profiles_gets_its_own_edit_alone(world):
    profiles = [world, *(world.but(profile=name) for name in ("a", "b", "c"))]
    for profile in profiles:
        profile.learn("Shared fact")
    world.run("sync", "--all-profiles")
    for profile in profiles:
        profile.append(f"Only for {profile.home.name}")
    world.run("sync", "--all-profiles", "--two-way")
    assert [p.memory() for p in profiles] == [
        ["Shared fact", f"Only for {p.home.name}"] for p in profiles
    ]
    assert "Import: USER +1 (b)" in world.subjects()


def test_one_failing_profile_does_not_stop_the_others(world):
    (world.home / "config.yaml").write_bytes(b"\xff")
    work = world.but(profile="work")
    work.learn("Plays chess")
    world.run("sync", "--all-profiles", "--vault", world.vault, "--folder", "_hermes", code=1)
    assert work.entries() == ["Plays chess"]


def test_a_deleted_profile_or_a_leftover_folder_gets_notes_only_if_it_holds_memory(world):
    for name in ("real", "deleted", "remembers"):
        world.but(profile=name).set_limits()
    world.but(profile="leftover")
    world.but(profile="remembers").learn("Plays chess")
    (world.home / "profiles/.deleted").mkdir()
    for name in ("deleted", "remembers"):
        (world.home / "profiles/.deleted" / name).touch()
    world.run("sync", "--all-profiles")
    assert sorted(os.listdir(world.folder / "profiles")) == ["real", "remembers"]


def test_profiles_that_are_left_out_are_named_only_where_they_may_change_the_answer(world):
    line = "Profiles left out: work. To include them, add --all-profiles.\n"
    world.but(profile="work").learn("Plays chess")
    world.learn("Owns a cat", "Keeps bees")
    world.archive("archive", "USER", "bees")
    assert line not in world.run("status", "--check").stdout
    world.run("sync", "--all-profiles")
    assert world.run("status", "--check").stdout.endswith(line)
    assert world.run("log", "chess").stdout.endswith(line)
    assert world.archive("search", "chess").stdout.endswith(line)
    assert world.archive("why", "chess", code=1).stdout == line
    for command in ("sync", "status", "diff", "log cat", "status --check --profile=default"):
        assert line not in world.run(*command.split()).stdout
    for command in ("search bees", "why cat", "list", "search chess --all-profiles"):
        assert line not in world.archive(*command.split()).stdout


@pytest.mark.parametrize("option", ["--vault", "--folder"])
def test_a_line_break_in_a_path_is_refused_before_anything_is_made(world, option):
    before = sorted(world.root.rglob("*"))
    assert "line break" in world.run("init", option, "My\nNotes", code=1).stderr
    assert sorted(world.root.rglob("*")) == before


def test_a_vault_may_start_with_a_variable_as_windows_writes_it(world):
    env = {"USERPROFILE": world.root / "Documents", KEY: "%UserProfile%/Obsidian Vault"}
    assert world.json("status", env=env)["folder"] == str(world.folder)


def test_another_folder(world):
    (world.home / ".env").write_text("HERMES_SYNC_FOLDER=AI/Hermes\n")
    world.run("sync")
    assert "AI/Hermes/USER.md" in world.git("ls-files") and not world.folder.exists()
    for outside in ("..", "/", ".", ".git"):
        assert "not a folder inside" in world.run("sync", "--folder", outside, code=1).stderr

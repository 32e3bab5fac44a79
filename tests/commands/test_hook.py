"""`init --hook`, checked against Hermes's own readers of hooks."""

import pytest
import yaml

OTHER = {"matcher": "terminal", "command": "echo hi"}
RECIPE = "~/.hermes/scripts/hermes-memory-sync.sh sync --defer-alerts"
CONFIGS = [
    "",
    "# Mine\nmodel: x  # the best",
    "hooks: {}  # none yet\n\n# Next\nmodel: x\n",
    "\ufeffhooks:\r\n    pre_tool_call:\r\n    - command: a\r\nmodel: x\r\n",
    "---\nhooks:\n  post_tool_call: []\n  # Later\n  pre_tool_call:\n    - command: a\n",
    yaml.dump({"hooks": {"post_tool_call": [OTHER]}, "model": {"hooks": 1}}),
    yaml.dump({"hooks": {"post_tool_call": [{"command": RECIPE + " --warn-at 80" * 9}, OTHER]}}),
    f'hooks:\n  post_tool_call:\n    - command: "{RECIPE}"\n    # Mine\n    - command: b\nz: 1\n',
]


def others(config):
    """Return the settings without our hook."""
    settings = yaml.safe_load(config) or {}
    hooks = settings.pop("hooks", None) or {}
    listed = hooks.pop("post_tool_call", None) or []
    return settings, hooks, [hook for hook in listed if "hermes-memory-" not in hook["command"]]


def comments(config):
    return [line.partition("#")[2] for line in config.splitlines() if "#" in line]


@pytest.mark.parametrize("config", CONFIGS)
def test_the_rest_of_the_config_stays_as_it_is(synced, config):
    path = synced.home / "config.yaml"
    path.write_bytes(config.encode())
    for flag, ours in (("--hook", 1), ("--hook", 1), ("--no-hook", 0)):
        synced.run("init", "--no-cron", flag)
        edited = path.read_bytes().decode()
        assert others(edited) == others(config) and comments(edited) == comments(config)
        assert edited.count("hermes-memory-sync") == edited.count("--from-hook") == ours
        assert [mark in edited for mark in "\r\ufeff"] == [mark in config for mark in "\r\ufeff"]


@pytest.mark.parametrize("config", ["hooks: {a: [b]}\n", '{"model": "x"}\n', "model: [\n"])
def test_a_config_that_cannot_be_edited_safely_is_left_alone(synced, config):
    (synced.home / "config.yaml").write_text(config)
    assert "cannot be edited" in synced.run("init", "--no-cron", "--hook", code=1).stderr
    assert (synced.home / "config.yaml").read_text() == config


def test_each_profile_syncs_itself_whichever_is_active(world):
    default = world.but(vault='Jo\'s "Notes" é')
    work = default.but(profile="work")
    work.set_limits()
    default.run("init", "--no-cron", "--all-profiles", "--hook")
    (world.home / "active_profile").write_text("work")
    for profile, name in ((default, "default"), (work, "work")):
        profile.learn(f"Learned by {name}")
        world.hermes("-p", name, "hooks", "test", "post_tool_call", "--for-tool", "memory")
        assert profile.entries() == [f"Learned by {name}"]


def test_each_vault_has_a_hook_of_its_own(world):
    for vault in ("One", "Two", "One"):
        world.but(vault=vault).run("init", "--no-cron", "--hook")
    assert (world.home / "config.yaml").read_text().count("--defer-alerts") == 2


def test_consent_is_asked_for_until_hermes_has_it(synced, monkeypatch):
    from agent import shell_hooks

    assert "approve it" in synced.run("init", "--no-cron", "--hook").stdout
    monkeypatch.setenv("HERMES_HOME", str(synced.home))
    config = yaml.safe_load((synced.home / "config.yaml").read_text())
    for hook in shell_hooks.iter_configured_hooks(config):
        assert "approve it" in synced.run("doctor", code=3).stdout
        shell_hooks._record_approval(hook.event, hook.command)
        assert hook.matches_tool("memory") and hook.matches_tool("skill_manage")
    assert "ok     hook" in synced.run("doctor", "--verbose", code=3).stdout


def test_a_hook_that_names_no_profile_is_found(synced):
    synced.run("init", "--no-cron")
    synced.but(profile="work")
    (synced.home / "config.yaml").write_text(CONFIGS[-1])
    assert "may sync another profile" in synced.run("doctor", code=3).stdout

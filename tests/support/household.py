"""A server with its real job, a laptop that shares with it, and a phone with plain git."""

import sys

from support.machines import Machine
from support.programs import git, shell
from support.world import FOUR, World

OPTIONS = ("--two-way", "--pull", "--push", "--share")


class Server(World):
    """The usual home and vault, with the other devices at hand."""

    def __init__(self, root):
        super().__init__(root)
        self.laptop, self.phone = Machine(root, "laptop", "laptop-vault"), self.but(vault="phone")
        self.python, self.env = sys.executable, {}

    def job(self, code=None):
        """Start the wrapper as cron does, and return what the chat would get."""
        [wrapper] = self.home.glob("scripts/hermes-memory-sync-*.py")
        done = shell(self.python, wrapper, code=code, cwd="/", env=self.env)
        return done.stderr + done.stdout

    def set_limits(self, more="", **limits):
        config = self.home / "config.yaml"
        plugins = config.read_text().partition("plugins:")[1:] if config.exists() else ()
        super().set_limits(more + "".join(plugins), **limits)

    def init(self, *options):
        return self.run("init", "--no-cron", *options, code=None).stdout

    def laptop_job(self):
        return self.laptop.share(*OPTIONS)

    def on_the_phone(self, edit):
        """Have the phone pull, call `edit` on its clone, and push."""
        self.phone.git("pull")
        edit(self.phone)
        self.phone.publish()


def set_up_household(world):
    server = Server(world.root)
    git(world.root, "init", "--bare", remote := world.root / "remote.git")
    server.git("clone", remote, ".")
    server.learn(*FOUR)
    server.memory_file("SOUL").write_text("Be calm.\n")
    server.init(*OPTIONS, "--machine", "server")
    for clone in (server.laptop, server.phone):
        clone.git("clone", remote, ".")
    assert server.laptop_job() + server.job() == ""

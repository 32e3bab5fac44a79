"""Stand-ins for the ways in which Hermes is installed, each around its real scanner."""

import importlib.util
import json
import os
import shlex
import shutil
import sys

from support.programs import script, shell

# It is as strict about a repeated key as the reader of later releases.
HERMES_YAML = """
class YAMLError(Exception):
    pass

def safe_load(text):
    keys = [line for line in text.splitlines() if line.endswith(":") and line[0] != " "]
    if len(keys) != len(set(keys)):
        raise YAMLError
"""


def bare_python(folder):
    shell(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python3"


def checkout(folder, version="0.23.0", reader=HERMES_YAML):
    """Write as much of Hermes as we ask about. Starting it for real leaves a file `started`."""
    for package in ("tools", "hermes_cli"):
        (folder / package).mkdir(parents=True)
    (folder / "tools/__init__.py").touch()
    shutil.copy(importlib.util.find_spec("tools.threat_patterns").origin, folder / "tools")
    (folder / "hermes_cli/__init__.py").write_text(f'__version__ = "{version}"\n')
    (folder / "hermes_yaml.py").write_text(reader)
    (folder / "hermes_bootstrap.py").write_text("open('started', 'w')\n")
    return folder


def runtime_command(root, code):
    program = f"import sys; sys.path.insert(0, {str(code)!r}); import hermes_bootstrap"
    return [str(bare_python(root / "python store")), "-I", "-c", program]


def installer(root, **release):
    """A chain of shell shims that ends in a bare Python."""
    command = runtime_command(root, checkout(root / "opt/hermes agent", **release))
    script(root / "opt/.hermes/bin/hermes", f'exec {shlex.join(command)} "$@"')
    script(root / "bin/hermes", 'exec "$HOME/opt/.hermes/bin/hermes" "$@"')


def opaque_shim(root):
    """A shim that names no path, but answers --print-runtime-command."""
    command = runtime_command(root, checkout(root / "opt/code"))
    (root / "runtime.json").write_text(json.dumps(command))
    answer = 'read -r line < "$HOME/runtime.json"; printf "%s\\n" "$line"'
    script(root / "bin/hermes", f'[ "$1" = --print-runtime-command ] || exit 2\n{answer}')


def packaged(root):
    """A virtual environment behind a link and a wrapper, as from Homebrew or Nix."""
    python = bare_python(root / "Cellar/libexec")
    checkout(next(python.parents[1].glob("lib/python*/site-packages")))
    entry = script(python.with_name("hermes"), "exit 2")
    wrapper = script(root / "Cellar/bin/hermes", f'A="1" exec "{entry}" "$@"')
    (root / "bin/hermes").symlink_to(wrapper)


def off_the_path(root):
    checkout(root / ".hermes/hermes-agent")


LAYOUTS = [installer, opaque_shim, packaged, off_the_path]


def without_hermes(root):
    """Return an environment whose PATH has only git and a Python that lacks Hermes."""
    (root / "bin").mkdir()
    (root / "bin/git").symlink_to(shutil.which("git"))
    (root / "bin/python3").symlink_to(os.path.realpath(sys.executable))
    return {"PATH": root / "bin"}

"""Each alert's remedy, run as it is printed, cures the state. `support/alerts.py` has the cases."""

import ast
import json
import os
import re
from collections import defaultdict
from pathlib import Path

import pytest
from support.alerts import CASES, WORDY
from support.household import Server, set_up_household
from support.phone import follow
from support.programs import ARCHIVE, needs, script, shell
from support.tidy import archive

import hermes_memory_sync as engine

SOURCES = [Path(engine.__file__).read_text(), ARCHIVE.read_text()]
COMMAND = r"(?m)(?:: +|Run |^  )((?:/\S*hermes-memory-(?:sync|archive)\S*|git -C) .*)"
ANSWER = [archive(WORDY)]  # The model's, to `tidy`.
# These only pass an alert on, or serve commands that the owner types.
NO_ALERTS_OF_THEIR_OWN = {
    *("Alerts.due", "Losses.tell_once 1", "Losses.tell_once 2", "Losses.offer_undo"),
    *("Report.point_out", "Report.hold", "warning", "init_command"),
}
ONLY_BY_HAND = {engine.HoldKind.COLLISION, engine.HoldKind.CHANGED_AGAIN}


def raises_alert(node, parent):
    """Tell whether a node gives a notice the level of an alert, or leaves one for the job."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        is_left = node.func.attr == "leave" and ast.unparse(node.args[-1]) != "''"
        return (
            is_left or node.func.attr == "offer_undo" or ast.unparse(node.func) == "self.tell_once"
        )
    is_level = isinstance(node, ast.Attribute) and ast.unparse(node) in (
        "Level.ADVICE",
        "Level.ATTENTION",
    )
    return is_level and not isinstance(parent, ast.Compare)


def sites_in(*sources):
    found = defaultdict(int)

    def visit(node, name, parent):
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            name = f"{name}.{node.name}".lstrip(".")
        if raises_alert(node, parent):
            found[name] += 1
        for child in ast.iter_child_nodes(node):
            visit(child, name, parent if isinstance(node, ast.Tuple) else node)

    for source in sources:
        visit(ast.parse(source), "", None)
    numbers = {name: range(1, count + 1) for name, count in found.items() if count}
    return {f"{name} {n}" if found[name] > 1 else name for name in numbers for n in numbers[name]}


def test_every_alert_has_a_case():
    assert sites_in(*SOURCES) - NO_ALERTS_OF_THEIR_OWN == {case.site for case in CASES} - {""}
    assert set(engine.HoldKind) - ONLY_BY_HAND == {case.hold for case in CASES} - {None}


@pytest.mark.parametrize(
    "code", ["Notice(Kind.FILE, Level.ADVICE, 'Oops')", "Alerts(place).leave('key', 'Oops')"]
)
def test_a_new_alert_is_found(code):
    assert sites_in(f"class New:\n    def alert(self):\n        {code}") == {"New.alert"}


def run_as_printed(server, alert):
    """Run an alert's command from another folder. `tidy` takes two more, which it prints."""
    llm = script(
        server.root / "model/llm", f"cat >/dev/null; echo '{json.dumps({'changes': ANSWER})}'"
    )
    env, output = {"PATH": f"{llm.parent}:{os.environ['PATH']}", **server.env}, alert
    is_tidy = " tidy" in re.findall(COMMAND, alert)[0]
    for word in [" ", "| llm |", " --apply "] if is_tidy else [" "]:
        command = next(line for line in re.findall(COMMAND, output) if word in line)
        done = shell("/bin/sh", "-c", command, cwd="/", env=env, code=None)
        print(command, output := done.stdout + done.stderr, sep="\n")
        assert done.returncode in (0, 3) or "CONFLICT" in output
    return output


def send_as_printed(server, alert):
    """Send an alert's line, and the one that answers a question in the reply."""
    print(reply := follow(server, alert, ANSWER))
    if not re.match("Undone|It stays", reply):
        print(reply := follow(server, reply))
    return reply


def with_plugin(world):
    Server(world.root).init("--chat")


@pytest.mark.parametrize(
    ("case", "has_plugin"),
    [
        pytest.param(
            case,
            has_plugin,
            id=f"{case.words}{' in a chat' * has_plugin}",
            marks=needs(case.program),
        )
        for case in CASES
        for has_plugin in ([False, True] if case.has_line else [False])
    ],
)
def test_the_remedy_cures_it_and_the_next_job_is_silent(shared, case, has_plugin):
    server = Server(shared(set_up_household).root)
    if has_plugin:
        shared(with_plugin)
    case.bring_about(server)
    print(said := server.job())
    [alert] = (line for line in said.splitlines() if case.words in line)
    assert bool(re.search(COMMAND, alert)) == (case.has_command and not has_plugin)
    if case.by_hand:
        case.by_hand(server)
    output = ""
    if case.has_command:
        output = (send_as_printed if has_plugin else run_as_printed)(server, alert)
    if case.afterwards:
        case.afterwards(server)
    assert server.job(code=0) == ""
    assert case.is_cured(server, output)

"""The owner's phone, which sends /mem lines to the archive script alone, or through Hermes."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
from unittest import mock

from support import model
from support.programs import ARCHIVE, PROJECT, call, environment, spare_compiling
from support.server import answering

QUIET_HERMES = """
model:
  {{provider: custom, base_url: "{}/v1", default: stand-in, api_key: none, context_length: 99000}}
security: {{tirith_enabled: false}}
model_catalog: {{enabled: false}}
curator: {{enabled: false}}
streaming: {{enabled: false}}
display: {{tool_progress: "off"}}
platform_toolsets: {{telegram: [memory]}}
"""


def request(world, **fields):
    """Give the archive script a request as the plugin does, and return its response."""
    with mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(fields).encode()))):
        return json.loads(call(ARCHIVE, "chat", f"--hermes-home={world.home}").stdout or "null")


def send(world, line, answer=None, code=None):
    """Return the reply to a line in a profile's chat. `answer` is the model's, if it is asked."""
    line = re.sub("(?i)^/mem", "", line)
    if "prompt" in (response := request(world, line=line)):
        answer = answer if isinstance(answer, str) else json.dumps({"changes": answer})
        response = request(world, line=line, answer=answer)
    assert code in (None, response["code"]), response
    assert not re.search(rf"{world.root}|hermes.memory|--(?!trust|chat)[a-z]", response["reply"])
    return response["reply"]


def next_line(reply):
    """Return the last line that a reply or an alert offers."""
    return re.findall(r"(?m)(?:send|as in) (/mem[\w ]*)$", reply)[-1]


def follow(world, reply, answer=None):
    return send(world, next_line(reply), answer)


@contextlib.contextmanager
def scripted_model(world, reply):
    """Give a profile a model. `reply` gets the messages, and returns a text, a message or None."""

    def answer(_request, body):
        if not body or "messages" not in body:
            return 404, {}, {}
        if (message := reply(body["messages"])) is None:
            return 400, {"error": {"message": "The key hunter2000 is wrong."}}, {}
        return model.completion(body, {"content": message} if isinstance(message, str) else message)

    with answering(answer) as address:
        with open(world.home / "config.yaml", "a") as config:
            config.write(QUIET_HERMES.format(address))
        yield


@contextlib.contextmanager
def inside_hermes(world, *mode):
    """Yield a function that has `inside_hermes.py` do something, and returns the result."""
    spare_compiling()
    python = os.environ.get("PYTHON_WITH_HERMES", sys.executable)
    command = [python, PROJECT / "tests/support/inside_hermes.py", *mode]
    env = environment({"HERMES_HOME": world.home, "HERMES_DISABLE_LAZY_INSTALLS": 1})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as process:

        def do(*words):
            print(json.dumps(words), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        try:
            yield do
        finally:
            process.kill()

"""Conversations in a real `state.db`, with the answers of Hermes's real memory tool."""

import contextlib
import json


class Chat:
    """One conversation. Its database stays open, as in a gateway."""

    def __init__(self, world, database, session):
        self.world, self.database, self.session = world, database, session

    def say(self, text):
        self.database.append_message(self.session, "user", text)

    def ask(self, **arguments):
        """Record a call. Some providers give every call the same id."""
        function = {"name": "memory", "arguments": json.dumps(arguments)}
        calls = [{"id": "call_0", "type": "function", "function": function}]
        self.database.append_message(self.session, "assistant", tool_calls=calls)

    def answer(self, result):
        self.database.append_message(self.session, "tool", result, "memory", tool_call_id="call_0")

    def turn(self, *calls, target="user"):
        """Make these calls in one turn, and return the last answer. A text is one to add."""
        with self.world.store() as store:
            from tools.memory_tool import memory_tool

            for call in calls:
                arguments = {"action": "add", "content": call} if isinstance(call, str) else call
                self.ask(target=target, **arguments)
                self.answer(result := memory_tool(target=target, store=store, **arguments))
        return json.loads(result)


@contextlib.contextmanager
def chatting(world, session="s1", title="", platform="telegram"):
    from hermes_state import SessionDB

    with contextlib.closing(SessionDB(world.home / "state.db")) as database:
        database.create_session(session, platform)
        if title:
            database.set_session_title(session, title)
        yield Chat(world, database, session)


def replace(piece, text):
    return {"action": "replace", "old_text": piece, "content": text}


def remove(piece):
    return {"action": "remove", "old_text": piece}

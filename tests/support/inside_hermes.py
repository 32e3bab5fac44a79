"""Runs inside the real Hermes, and does there what each line of stdin asks, with a line back.

Usage:  python inside_hermes.py [gateway | command WORD...]

With `gateway`, lines go through the real gateway, from a platform that stands in for Telegram.
Without it, they go straight to the plugin manager. `command` runs the `hermes` command instead.
No connection leaves loopback.
"""

import asyncio
import json
import os
import runpy
import sys
import time

from review import keep_to_loopback


def stand_in_platform(config, sent):
    from gateway.config import Platform
    from gateway.platforms.base import BasePlatformAdapter, SendResult

    class StandIn(BasePlatformAdapter):
        async def connect(self, **_):
            return True

        async def disconnect(self):
            pass

        async def get_chat_info(self, chat_id):
            return {"name": chat_id, "type": "dm"}

        async def send(self, chat_id, content, *_, **__):
            sent.append(content)
            return SendResult(success=True, message_id=str(len(sent)))

        async def send_file(self, *details, **more):
            return await self.send("", f"ATTACHMENT {details} {more}")

        send_image = send_image_file = send_multiple_images = send_file
        send_document = send_voice = send_video = send_animation = send_file

    return StandIn(config, Platform.TELEGRAM)


class Manager:
    """Hermes's plugin manager."""

    async def start(self):
        from hermes_cli import plugins

        plugins.discover_plugins()
        self.plugins = plugins

    async def line(self, text):
        handler = self.plugins.get_plugin_command_handler("mem")
        return handler and await handler(text)

    async def set_model_limit(self, seconds):
        self.plugins.get_plugin_command_handler("mem").__self__.MODEL_LIMIT = seconds

    async def hook(self, name, details):
        return await asyncio.to_thread(self.plugins.invoke_hook, name, **details)

    async def line_that_waits_for_the_loop(self, text, marker):
        """Send a line to a script that ends only once the event loop has deleted its marker."""
        pending = asyncio.ensure_future(self.line(text))
        while not os.path.exists(marker):
            await asyncio.sleep(0.01)
        os.unlink(marker)
        return await pending

    async def time_hook(self, name, details):
        start = time.perf_counter()
        await self.hook(name, details)
        return time.perf_counter() - start


class Gateway:
    """Hermes's gateway, with its agent and its cron."""

    async def start(self):
        from gateway.run import GatewayRunner

        def create_adapter(_platform, config):
            self.platform = stand_in_platform(config, self.sent)
            self.platform.gateway_runner = self.runner
            return self.platform

        self.sent, self.runner, self.number = [], GatewayRunner(), 0
        self.runner._create_adapter = create_adapter
        assert await self.runner.start()

    async def message(self, text, chat="1", user="7"):
        """Return all that the chat gets in answer."""
        from gateway.platforms.base import MessageEvent

        self.sent.clear()
        self.number += 1
        source = self.platform.build_source(chat_id=chat, user_id=user, user_name="Owner")
        await self.platform.handle_message(
            MessageEvent(text, source=source, message_id=str(self.number))
        )
        while tasks := [task for task in self.platform._background_tasks if not task.done()]:
            await asyncio.wait(tasks)
        return self.sent

    async def job(self):
        """Fire the job, and return all that the chat gets."""
        from cron import jobs, scheduler

        self.sent.clear()
        jobs.trigger_job(jobs.list_jobs()[0]["id"])
        loop = asyncio.get_running_loop()
        await asyncio.to_thread(scheduler.tick, False, self.runner.adapters, loop)
        return self.sent


async def main(part):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Hermes prints too.
    await part.start()
    while request := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = json.loads(request)
        print(json.dumps(await getattr(part, name)(*arguments)), file=answers, flush=True)
    os._exit(0)


if __name__ == "__main__":
    sys.addaudithook(keep_to_loopback)
    if sys.argv[1:2] == ["command"]:
        sys.argv[:2] = ["hermes"]
        runpy.run_module("hermes_cli.main", run_name="__main__")
    else:
        asyncio.run(main(Gateway() if "gateway" in sys.argv else Manager()))

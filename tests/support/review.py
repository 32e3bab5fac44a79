"""Runs Hermes's real background review once, with the hooks of the home's config.yaml.

Usage:  python review.py ADDRESS_OF_A_MODEL
"""

import sys
import threading


def keep_to_loopback(event, details):
    """Hermes looks up facts about models on the web."""
    if event == "socket.getaddrinfo" and details[0] != "127.0.0.1":
        raise OSError("only loopback")
    if event == "socket.connect" and details[1][0] != "127.0.0.1":
        raise OSError("only loopback")


def main(address):
    from agent import shell_hooks
    from hermes_cli.config import load_config
    from hermes_state import SessionDB
    from run_agent import AIAgent

    shell_hooks.register_from_config(load_config(), accept_hooks=True)
    agent = AIAgent(
        base_url=f"{address}/v1",
        api_key="none",
        provider="custom",
        model="stand-in",
        enabled_toolsets=["memory"],
        session_db=SessionDB(),
        quiet_mode=True,
    )
    said = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello"}]
    agent._spawn_background_review(said, review_memory=True)
    next(thread for thread in threading.enumerate() if thread.name == "bg-review").join()


if __name__ == "__main__":
    sys.addaudithook(keep_to_loopback)
    main(sys.argv[1])

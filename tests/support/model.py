"""A stand-in for a language model, which speaks OpenAI's protocol.

For Hindsight it takes each text for one fact. With NO-FACTS in the text it finds none, and with
MODEL-DOWN it fails.
"""

import hashlib
import json
import re

DIMENSIONS = 384


def embedding(text):
    """Texts that share words lie close together."""
    vector = [0.001] * DIMENSIONS
    for word in re.findall(r"\w+", text.lower()):
        vector[int(hashlib.sha256(word.encode()).hexdigest(), 16) % DIMENSIONS] += 1
    return vector


def completion(request, message):
    """Return the answer to a chat request, as a stream if it asks for one."""
    stop = "tool_calls" if "tool_calls" in message else "stop"
    part = "delta" if request.get("stream") else "message"
    answer = {
        "id": "answer",
        "model": request["model"],
        "choices": [{"index": 0, part: {"role": "assistant", **message}, "finish_reason": stop}],
        "usage": dict.fromkeys(["prompt_tokens", "completion_tokens", "total_tokens"], 1),
    }
    if request.get("stream"):
        events = f"data: {json.dumps(answer)}\n\ndata: [DONE]\n\n"
        return 200, events, {"Content-Type": "text/event-stream"}
    return 200, answer, {}


def hindsights_reply(prompt):
    """Hindsight asks for the facts in a text, and later what is to be learned from those."""
    listed = dict(re.findall(r"(?m)^\[(F\d+|[\da-f-]{36})\] *(.+)", prompt))
    if listed and min(listed).startswith("F"):
        lasting = {"kind": "lasting", "adds": "yes"}
        return {"facts": [{"fact_id": key, "new": [listed[key]], **lasting} for key in listed]}
    if listed:  # As before Hindsight 1.0.
        return {"creates": [{"text": listed[key], "source_fact_ids": [key]} for key in listed]}
    text = re.split(r"\n(?:Text|Content):\n", prompt)[-1].strip()
    unknown = dict.fromkeys(["who", "when", "where", "why"], "N/A")
    fact = {"what": text, "fact_type": "world", "fact_kind": "conversation", **unknown}
    return {"facts": [] if "NO-FACTS" in text else [fact]}


def for_hindsight(_request, body):
    if texts := body.get("input"):
        vectors = map(embedding, [texts] if isinstance(texts, str) else texts)
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        return 200, {"data": data, "model": body["model"]}, {}
    prompt = body["messages"][-1]["content"]
    if "MODEL-DOWN" in prompt:
        return 401, {"error": {"message": "The model is down."}}, {}
    return completion(body, {"content": json.dumps(hindsights_reply(prompt))})


def saving(fact):
    """Return a model for Hermes that tries once to save a fact."""

    def answer(_request, body):
        if not body or "messages" not in body:
            return 404, {}, {}
        if body["messages"][-1]["role"] == "tool":
            return completion(body, {"content": "Done."})
        arguments = json.dumps({"action": "add", "target": "user", "content": fact})
        function = {"name": "memory", "arguments": arguments}
        call = {"index": 0, "id": "call", "type": "function", "function": function}
        return completion(body, {"content": "", "tool_calls": [call]})

    return answer

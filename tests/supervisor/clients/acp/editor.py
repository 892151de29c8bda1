"""An editor for tests. It drives the real `moh acp`, and holds each message from it to the published schema."""

import json
import subprocess
import threading
from functools import cache
from itertools import count
from pathlib import Path

from jsonschema import Draft202012Validator

DEFINITIONS = json.loads((Path(__file__).parent / "schema/schema.json").read_text())["$defs"]
PATIENCE = 60


@cache
def validator(method, is_result):
    """The schema's own root takes anything as an extension, so the definition is chosen by method."""
    (name,) = (
        name
        for name, each in DEFINITIONS.items()
        if each.get("x-method") == method and name.endswith("Response") == is_result
    )
    return Draft202012Validator({"$defs": DEFINITIONS, "$ref": f"#/$defs/{name}"})


def check(message, methods):
    """`methods` has the editor's requests by id."""
    assert message["jsonrpc"] == "2.0"
    if "method" in message:
        assert message["method"] in ("session/update", "session/request_permission", "$/cancel_request")
        validator(message["method"], False).validate(message["params"])
    elif "result" in message:
        validator(methods[message["id"]], True).validate(message["result"])
    else:
        Draft202012Validator({"$defs": DEFINITIONS, "$ref": "#/$defs/Error"}).validate(message["error"])


class Editor:
    def __init__(self, place, *flags):
        self.place, self.received, self.questions = place, [], []
        self._ids, self._methods, self._answers = count(100), {}, {}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(place.argv("acp", *flags), cwd="/", env=place.env, stdin=pipe, stdout=pipe)
        self._watchdog = threading.Timer(PATIENCE, self.process.kill)
        self._watchdog.start()
        self.hello = self.call("initialize", protocolVersion=1)

    def close(self):
        self.process.stdin.close()
        if not self.process.stdout.closed:
            for line in self.process.stdout:
                check(json.loads(line), self._methods)
            self.process.stdout.close()
        code = self.process.wait()
        self._watchdog.cancel()
        return code

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def start(self, method, **params):
        self._methods[number := next(self._ids)] = method
        self.send(id=number, method=method, params=params)
        return number

    def read(self):
        message = json.loads(self.process.stdout.readline())
        check(message, self._methods)
        self.received.append(message)
        if "method" not in message:
            self._answers[message["id"]] = message.get("result", message.get("error"))
        return message

    def until(self, text):
        while text not in json.dumps(message := self.read()):
            pass
        return message

    def choose(self, question, option):
        self.send(id=question["id"], result={"outcome": {"outcome": "selected", "optionId": option}})

    def finish(self, number, *choices):
        """The request's result or error. Each question on the way takes one of the choices."""
        choices = list(choices)
        while number not in self._answers:
            if (message := self.read()).get("method") == "session/request_permission":
                self.questions.append(message["params"])
                self.choose(message, choices.pop(0))
        assert not choices
        return self._answers[number]

    def call(self, method, **params):
        return self.finish(self.start(method, **params))

    def new(self, cwd=None, servers=()):
        result = self.call("session/new", cwd=str(cwd or self.place.project), mcpServers=servers)
        self.session = result.get("sessionId")
        return result

    def begin(self, *blocks):
        prompt = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
        return self.start("session/prompt", sessionId=self.session, prompt=prompt)

    def prompt(self, text, *choices):
        return self.finish(self.begin(text), *choices)

    def cancel(self):
        self.send(method="session/cancel", params={"sessionId": self.session})

    def updates(self, kind):
        updates = (each["params"]["update"] for each in self.received if each.get("method") == "session/update")
        return [update for update in updates if update["sessionUpdate"] == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"]["text"] for update in self.updates(kind))

    def calls(self):
        """Each tool call as it now stands."""
        calls = {call["toolCallId"]: dict(call) for call in self.updates("tool_call")}
        for update in self.updates("tool_call_update"):
            calls[update["toolCallId"]].update(update)
        return list(calls.values())

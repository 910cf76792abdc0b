"""One way to use a page in Chromium and in Firefox.

Playwright drives only its own build of Firefox, so an installed one is driven by WebDriver BiDi.
"""

import json
import subprocess
from contextlib import closing, contextmanager
from types import SimpleNamespace

import psutil
import websocket
from conftest import wait_until

OFFLINE = {"network.dns.disabled": True, "network.captive-portal-service.enabled": False}
UNTIL = """async ([test, argument]) => {
    for (const start = Date.now(); Date.now() - start < 120000; await new Promise((go) => setTimeout(go, 50))) {
        if ((0, eval)(test)(argument)) return;
    }
    throw new Error(`Never true: ${test} of ${argument}`);
}"""  # noqa: E501
ENTER = """([selector, value]) => {
    const control = document.querySelector(selector);
    control.value = value;
    for (const name of ["input", "change"]) control.dispatchEvent(new Event(name));
}"""
PLACE = """(selector) => {
    const node = document.querySelector(selector);
    node.scrollIntoView({ block: "center" });
    const { x, y, width, height } = node.getBoundingClientRect();
    return [x + width / 2, y + height / 2];
}"""
DRAW = """async ([script, state]) => {
    const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
    const listeners = {}, sent = (window.sent = []);
    window.receive = (changes) => {
        const differs = (name) => JSON.stringify(state[name]) !== JSON.stringify(changes[name]);
        const names = Object.keys(changes).filter(differs);
        Object.assign(state, changes);
        for (const name of names) listeners[`change:${name}`]?.forEach((listener) => listener());
    };
    const model = {
        get: (name) => state[name],
        set(name, value) {
            receive({ [name]: value });
            sent.push({ action: "set", changes: { [name]: value } });
        },
        save_changes() {},
        send: (message) => sent.push(message),
        on: (event, listener) => (listeners[event] ??= []).push(listener),
    };
    (await import(url)).default.render({ model, el: document.body });
}"""


class Wired:
    """An attention explorer drawn in a bare page, with the test carrying its messages."""

    def __init__(self, page, explorer):
        self._page = page
        self._explorer = explorer
        page.set_content(f"<style>{explorer._css}</style>")
        page.evaluate(DRAW, [explorer._esm, self._state()])

    def _state(self):
        names = [name for name in self._explorer.keys if not name.startswith("_")]
        return json.loads(json.dumps(self._explorer.get_state(names)))

    def deliver(self, action):
        """Wait until the page has sent this action. Then pass on all that it sent, and reply."""
        self._page.wait_for_function("(name) => sent.some((m) => m.action === name)", arg=action)
        for message in self._page.evaluate("sent.splice(0)"):
            if message["action"] == "set":
                self._explorer.set_state(message["changes"])
            else:
                self._explorer._handle_custom_msg(message, [])
        self._page.evaluate("receive", self._state())


class Firefox:
    """The few members of Playwright's page that `Tab` needs."""

    def __init__(self, socket):
        self._socket, self._sent, self.errors, self.blocked = socket, 0, [], []
        self.mouse = SimpleNamespace(click=self._click)
        self._ask("session.new", capabilities={})
        self._context = self._ask("browsingContext.create", type="tab")["context"]
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self._ask("session.subscribe", events=events, contexts=[self._context])

    def _ask(self, method, **params):
        self._sent += 1
        self._socket.send(json.dumps({"id": self._sent, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv())).get("id") != self._sent:
            if (event := message["params"]).get("level") == "error":
                self.errors.append(event["text"])
            elif event.get("request", {}).get("url", "").startswith("http"):
                self.blocked.append(event["request"]["url"])
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, url):
        self._ask("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def set_viewport_size(self, size):
        self._ask("browsingContext.setViewport", context=self._context, viewport=size)

    def evaluate(self, function, argument=None):
        call = f"(async () => JSON.stringify(await ({function})({json.dumps(argument)}) ?? null))()"
        target = {"context": self._context}
        answer = self._ask("script.evaluate", expression=call, target=target, awaitPromise=True)
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return json.loads(answer["result"]["value"])

    def _click(self, x, y, delay):
        steps = [{"type": "pointerMove", "x": round(x), "y": round(y)}]
        for kind in "pointerDown", "pointerUp":
            steps += [{"type": "pause", "duration": delay}, {"type": kind, "button": 0}]
        mouse = {"type": "pointer", "id": "mouse", "actions": steps}
        self._ask("input.performActions", context=self._context, actions=[mouse])


@contextmanager
def firefox(program, profile):
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in OFFLINE.items())
    (profile / "user.js").write_text("\n".join(lines))
    line = [program, "--headless", "--no-remote", "--remote-debugging-port=0", "--profile", profile]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(line, **quiet) as process:
        try:
            note = profile / "WebDriverBiDiServer.json"
            wait_until(lambda: note.exists() and note.read_text().endswith("}"), process)
            address = f"ws://127.0.0.1:{json.loads(note.read_text())['ws_port']}/session"
            options = {"suppress_origin": True, "timeout": 240, "http_no_proxy": ["127.0.0.1"]}
            with closing(websocket.create_connection(address, **options)) as socket:
                yield Firefox(socket)
        finally:
            children = psutil.Process(process.pid).children(recursive=True)
            process.terminate()
            psutil.wait_procs(children, timeout=30)


class Tab:
    """What a reader does with an exported page."""

    def __init__(self, page):
        self.page, self.evaluate = page, page.evaluate

    def open(self, path, width=1400, height=2400):
        self.page.set_viewport_size({"width": width, "height": height})
        self.page.goto(path.as_uri())
        self.find(".wb-strips")
        self.find(".wb-plot .point")

    def until(self, test, argument=None):
        self.evaluate(UNTIL, [test, argument])

    def find(self, selector):
        self.until("(selector) => document.querySelector(selector)", selector)

    def texts(self, selector):
        return self.evaluate(
            "(selector) => [...document.querySelectorAll(selector)].map((n) => n.textContent)",
            selector,
        )

    def text(self, selector):
        return " ".join(self.texts(selector))

    def enter(self, selector, value):
        """Type in a box, or choose from a drop-down."""
        self.evaluate(ENTER, [selector, value])

    def click(self, selector):
        self.find(selector)
        self.page.mouse.click(*self.evaluate(PLACE, selector), delay=50)

    def state(self, name):
        return self.evaluate("(name) => explorer.get(name)", name)

    def accuracies(self):
        self.until("() => 'id' in explorer.get('accuracies')[0]")
        return self.state("accuracies")

"""Debian's Chromium, kept to loopback."""

import base64
import contextlib
import os
import shutil
import subprocess

import pytest

from harness import call, free_port, run, wait_until

ENTER = "\ue007"
FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update",
         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *(["--no-sandbox"] if os.geteuid() == 0 else [])]


def rendered(url, folder):
    """The page once its scripts have run."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    return run("chromium", *FLAGS, f"--user-data-dir={folder}/chromium", "--virtual-time-budget=2500", "--dump-dom",
               url, timeout=300).stdout


class Browser:
    """One window, driven by WebDriver."""

    def __init__(self):
        if not shutil.which("chromedriver"):
            pytest.skip("needs Debian's chromium-driver")
        self.port, self.session = free_port(), ""
        self.process = subprocess.Popen(["chromedriver", f"--port={self.port}", "--silent"])

        def is_up():
            with contextlib.suppress(OSError):
                return call(self.port, "GET", "/status").status == 200
        wait_until(is_up)
        options = {"goog:chromeOptions": {"binary": shutil.which("chromium"), "args": FLAGS}}
        self.session = "/" + self.command("", {"capabilities": {"alwaysMatch": options}})["sessionId"]

    def command(self, path, body=None, method=None):
        reply = call(self.port, method or ("GET" if body is None else "POST"), f"/session{self.session}{path}", body)
        assert reply.status == 200, reply.body
        return reply.json["value"]

    def open(self, router, width=1280):
        self.command("/goog/cdp/execute", {"cmd": "Emulation.setDeviceMetricsOverride", "params": {
            "width": width, "height": 1100, "deviceScaleFactor": 1, "mobile": False}})
        self.command("/url", {"url": f"http://127.0.0.1:{router.control_port}/"})

    def script(self, source, *arguments):
        return self.command("/execute/sync", {"script": source, "args": arguments})

    def text(self, selector):
        """What a reader sees of it."""
        return self.script("const e = document.querySelector(arguments[0]);"
                           "return e && e.getClientRects().length ? e.innerText : ''", selector)

    def awaits(self, selector, words):
        wait_until(lambda: words in self.text(selector), pause_s=0.1)

    def element(self, selector):
        return self.command("/element", {"using": "css selector", "value": selector})

    def act(self, *actions):
        self.command("/actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]})

    def point_at(self, selector, is_down=False):
        self.script("document.querySelector(arguments[0]).scrollIntoView({block: 'center'})", selector)
        self.act({"type": "pointerMove", "origin": self.element(selector), "x": 0, "y": 0},
                 *[{"type": "pointerDown", "button": 0}] * is_down)

    def let_go(self):
        self.act({"type": "pointerUp", "button": 0}, {"type": "pointerMove", "x": 0, "y": 0})

    def choose(self, selector, value):
        self.script("Object.assign(document.querySelector(arguments[0]), {value: arguments[1]})"
                    ".dispatchEvent(new Event('change'))", selector, value)

    def find_request(self, request_id):
        self.awaits("main", "Requests")
        self.type("#request-id", request_id + ENTER)
        self.awaits("dialog h2", request_id)

    def click(self, selector):
        self.script("document.querySelector(arguments[0]).click()", selector)

    def type(self, selector, keys):
        [element] = self.element(selector).values()
        self.command(f"/element/{element}/clear", {})
        self.command(f"/element/{element}/value", {"text": keys})

    def keep_screenshot(self, name):
        """Into the folder that KVROUTE_SCREENSHOTS names, if it is set."""
        if folder := os.environ.get("KVROUTE_SCREENSHOTS"):
            with open(f"{folder}/{name}.png", "wb") as file:
                file.write(base64.b64decode(self.command("/screenshot")))

    def stop(self):
        try:
            self.command("", method="DELETE")
        finally:
            self.process.terminate()
            self.process.wait()

"""The real Claude Code, Codex and opencode, each with an empty environment, a scratch home and a dummy key.

Their settings are what `kvroute connect` prints. scripts/test runs them in a network namespace with loopback alone.
"""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import KVROUTE, run, wait_until

PROMPT, PATIENCE_S = "Run the steps.", 240
LAST_WORD = "FINISHED"


def installed(pattern):
    if "KVROUTE_AGENTS" not in os.environ:
        pytest.skip("needs the coding agents; run scripts/install-agents")
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes and socket.if_nameindex()[0][1] == "lo", "the agents run only where nothing else can be reached"
    return str(min(Path(os.environ["KVROUTE_AGENTS"]).glob(pattern)))


class Program:
    """`idle_s` is the shortest silence that it can be told to give a stream up after."""

    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "project"
        for each in (self.home, self.project):
            each.mkdir(parents=True)
        self.output, self.process, self.is_impatient = folder / "output", None, False
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "PWD": str(self.project), "SHELL": "/bin/bash",
                    "DO_NOT_TRACK": "1", "LANG": "C.UTF-8"}

    def connect(self, url, is_impatient=False):
        done = run(KVROUTE, "connect", self.name, "--url", url)
        assert done.returncode == 0, done.stderr
        self.is_impatient = is_impatient
        self.take_settings(done.stdout)
        return self

    def launch(self, command):
        with self.output.open("w") as output:
            self.process = subprocess.Popen(command, cwd=self.project, env=self.env, stdin=subprocess.DEVNULL,
                                            stdout=output, stderr=subprocess.STDOUT, start_new_session=True)
        return self

    def finish(self):
        self.process.wait(PATIENCE_S)
        return self

    def lines(self):
        return [json.loads(each) for each in self.output.read_text().splitlines() if each.startswith("{")]

    def steps(self):
        ran = self.project / "ran.txt"
        return ran.read_text().split() if ran.exists() else []

    def stop(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class ClaudeCode(Program):
    name, idle_s = "claude", 10

    def take_settings(self, shell):
        self.env |= dict(shlex.split(line)[1].split("=", 1) for line in shell.splitlines())
        self.env |= dict.fromkeys(["DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER",
                                   "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"], "1")
        if self.is_impatient:
            self.env |= dict.fromkeys(["CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS", "API_TIMEOUT_MS"], f"{self.idle_s}000")

    def command(self):
        return [installed("@anthropic-ai/claude-code-linux-*/claude"), PROMPT, "--permission-mode", "default",
                "--allowedTools", "Bash"]

    def start(self):
        return self.launch([*self.command(), "-p", "--output-format", "stream-json", "--verbose"])

    def shown(self):
        return "\n".join(block.get("text", "") for each in self.lines() if each["type"] == "assistant"
                         for block in each["message"]["content"])

    def complaints(self):
        return [each for each in self.lines() if each.get("subtype") == "api_retry" or each.get("is_error")]


class InteractiveClaudeCode(ClaudeCode):
    """It recovers otherwise than with -p. Every screen that is seen counts for its complaints."""

    def tmux(self, *arguments):
        return subprocess.run(["tmux", "-S", self.home / "tmux", *arguments], env=self.env, cwd=self.project,
                              capture_output=True, text=True, timeout=PATIENCE_S).stdout

    def start(self):
        (self.home / ".claude.json").write_text(json.dumps({
            "hasCompletedOnboarding": True, "theme": "dark",
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}}}))
        self.seen = set()
        self.tmux("new-session", "-d", "-x", "200", "-y", "400", shlex.join(self.command()))
        return self

    def shown(self):
        screen = self.tmux("capture-pane", "-p", "-S", "-")
        self.seen |= set(re.findall(r"(?i)API error.*|retrying.*|check your network", screen))
        return screen

    def finish(self):
        wait_until(lambda: re.search(f"{LAST_WORD}|API Error", self.shown()), PATIENCE_S, pause_s=0.1)
        return self

    def complaints(self):
        return sorted(self.seen)

    def stop(self):
        self.tmux("kill-server")


class Codex(Program):
    name, idle_s = "codex", 3

    def take_settings(self, toml):
        (self.home / ".codex").mkdir()
        (self.home / ".codex/config.toml").write_text(
            'check_for_update_on_startup = false\napproval_policy = "never"\nsandbox_mode = "danger-full-access"\n'
            "analytics.enabled = false\nfeedback.enabled = false\nfeatures.plugins = false\n"
            + toml + f"stream_idle_timeout_ms = {self.idle_s}000\n" * self.is_impatient)

    def start(self, *words):
        return self.launch([installed("@openai/codex-linux-*/vendor/*/bin/codex"), "exec", "--skip-git-repo-check",
                            "--json", *words, PROMPT])

    def shown(self):
        return "\n".join(each["item"]["text"] for each in self.lines()
                         if each.get("item", {}).get("type") == "agent_message")

    def complaints(self):
        return [each for each in self.lines() if each["type"] in ("error", "turn.failed")]


class Opencode(Program):
    name, idle_s = "opencode", 3

    def take_settings(self, text):
        settings = json.loads(text) | {"autoupdate": False, "share": "disabled", "snapshot": False,
                                       "enabled_providers": ["kvroute"], "permission": {"bash": "allow"}}
        if self.is_impatient:
            settings["provider"]["kvroute"]["options"]["chunkTimeout"] = self.idle_s * 1000
        (self.project / "opencode.json").write_text(json.dumps(settings))
        self.env |= {f"OPENCODE_DISABLE_{each}": "1"
                     for each in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")}

    def start(self):
        return self.launch([installed("opencode-linux-*/bin/opencode"), "run", "--pure", "--format", "json", "--title",
                            "steps", PROMPT])

    def shown(self):
        return "\n".join(each["part"]["text"] for each in self.lines() if each["type"] == "text")

    def complaints(self):
        return [each for each in self.lines()
                if each["type"] == "error" or each.get("part", {}).get("state", {}).get("status") == "error"]


PROGRAMS = [ClaudeCode, InteractiveClaudeCode, Codex, Opencode]


def assert_undisturbed(program, steps):
    """Each step's text has come once and its tool has run once, and the program has had nothing to complain of."""
    shown = program.finish().shown()
    assert re.findall(rf"Running step (\d+) now\.|({LAST_WORD})", shown) == [
        *((str(n), "") for n in range(steps)), ("", LAST_WORD)], (shown, program.complaints())
    assert shown.count("Running") == steps and program.steps() == [f"step{n}" for n in range(steps)]
    assert not program.complaints()

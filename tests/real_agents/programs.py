"""The table of real agents, and the settings with which each talks to a `MockModel`."""

import json
import shlex
import textwrap

from tests.real_agents.hermes import Hermes
from tests.real_agents.mock_model import KEY, MODEL, WINDOW
from tests.real_agents.running import RealAgent


class ClaudeCode(RealAgent):
    name, command, folder = "claude-code", "claude", ".claude"
    first_turn, next_turn = "--print", "--continue --print"
    allow_shell = ("--allowedTools=Bash",)
    instructions = "CLAUDE.md"
    full = 990_000
    summary_frame = "<summary>\n{}\n</summary>"

    def set_up(self):
        switches = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
        return {"ANTHROPIC_BASE_URL": self.model.address, "ANTHROPIC_API_KEY": KEY, **dict.fromkeys(switches, "1")}

    def read_file(self, path):
        return "Read", {"file_path": str(path)}

    def shell(self, command):
        return "Bash", {"command": command}


class Codex(RealAgent):
    name, command, folder = "codex", "codex", ".codex"
    first_turn, next_turn = "exec --skip-git-repo-check", "exec --skip-git-repo-check resume --last"
    allow_shell = ("-c", "sandbox_mode=workspace-write")

    def set_up(self):
        settings = f"""
            model = "{MODEL}"
            model_provider = "mock"
            model_context_window = {WINDOW}
            model_providers.mock = {{ name = "mock", base_url = "{self.model.base_url}", wire_api = "responses" }}
            check_for_update_on_startup = false
            analytics.enabled = false
            # Without this tool, Codex sends its stock prompt less two sections, but logs all of it.
            tools.update_plan.enabled = true

            [features]
            apps = false
            plugins = false
            shell_snapshot = false
        """
        self.write("config.toml", textwrap.dedent(settings))
        return {}

    def read_file(self, path):
        return self.shell(f"cat {shlex.quote(str(path))}")

    def shell(self, command):
        return "exec_command", {"cmd": command, "login": False}


class Copilot(RealAgent):
    name, command, folder = "copilot", "copilot", ".copilot"
    first_turn, next_turn = "--silent --prompt", "--continue --silent --prompt"
    allow_shell = ("--allow-tool=shell",)

    def set_up(self):
        return {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_MODEL": MODEL,
            "COPILOT_PROVIDER_BASE_URL": self.model.base_url,
            "COPILOT_PROVIDER_MAX_PROMPT_TOKENS": str(WINDOW),
        }

    def read_file(self, path):
        return "view", {"path": str(path)}

    def shell(self, command):
        return "bash", {"command": command, "description": "Run a command"}


class Gemini(RealAgent):
    name, command, folder = "gemini", "gemini", ".gemini"
    first_turn, next_turn = "--prompt", "--resume latest --prompt"
    allow_shell = ("--approval-mode=yolo",)
    instructions = "GEMINI.md"
    full = 900_000
    summary_frame = "<state_snapshot>\n{}\n</state_snapshot>"

    def set_up(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "model": {"name": "gemini-2.5-pro"},
            "tools": {"useRipgrep": False},
        }
        self.write("settings.json", settings)
        return {"GOOGLE_GEMINI_BASE_URL": self.model.address, "GEMINI_API_KEY": KEY, "GEMINI_CLI_NO_RELAUNCH": "true"}

    def read_file(self, path):
        return "read_file", {"file_path": str(path)}

    def shell(self, command):
        return "run_shell_command", {"command": command}


class OpenCode(RealAgent):
    name, command, folder = "opencode", "opencode", ".config/opencode"
    first_turn, next_turn = "run --title parcels", "run --continue"

    def set_up(self):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": self.model.base_url, "apiKey": KEY},
            "models": {MODEL: {"limit": {"context": WINDOW, "output": 8192}}},
        }
        settings = {
            "provider": {"mock": provider},
            "model": f"mock/{MODEL}",
            "compaction": {"preserve_recent_tokens": 2000},
            "share": "disabled",
            "snapshot": False,
        }
        switches = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return {
            "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
            **{f"OPENCODE_DISABLE_{name}": "1" for name in switches},
            # Without npm's own switch, it fetches its library for plugins at each start.
            "npm_config_offline": "true",
        }

    def read_file(self, path):
        return "read", {"filePath": str(path)}

    def shell(self, command):
        return "bash", {"command": command, "description": "Run a command"}


class Pi(RealAgent):
    name, command, folder = "pi", "pi", ".pi/agent"
    first_turn, next_turn = "--print", "--continue --print"

    def set_up(self):
        models = [{"id": MODEL, "contextWindow": WINDOW}]
        provider = {"baseUrl": self.model.base_url, "api": "openai-completions", "apiKey": KEY, "models": models}
        settings = {"defaultProvider": "mock", "defaultModel": MODEL, "compaction": {"keepRecentTokens": 2000}}
        self.write("models.json", {"providers": {"mock": provider}})
        self.write("settings.json", settings)
        return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}

    def read_file(self, path):
        return "read", {"path": str(path)}

    def shell(self, command):
        return "bash", {"command": command}


PROGRAMS = {program.name: program for program in (ClaudeCode, Codex, Copilot, Gemini, Hermes, OpenCode, Pi)}

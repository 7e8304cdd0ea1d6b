"""Where the settings of a Hermes home lie, and which rules apply to them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from compaction_audit.agents.hermes.home import DATABASE, Profile, profiles
from compaction_audit.agents.hermes.lint import content_rules, trigger_rules
from compaction_audit.agents.hermes.lint.config import HermesConfig, first_loss, fitting_rules
from compaction_audit.agents.hermes.lint.schema import parse_version
from compaction_audit.agents.shared.config import Config, Linter, Target
from compaction_audit.agents.shared.findings import rules_in
from compaction_audit.core.result import Audit, Line

_CONFIG = "config.yaml"
_USUAL_KEYS = "_config_version providers custom_providers toolsets agent terminal display skills delegation"


class _HermesLinter(Linter):
    def profiles_in(self, folder: Path, *, is_shared: bool) -> list[Target]:
        # A `memories` folder alone makes a profile, but Codex keeps one too.
        return [
            _target(profile)
            for profile in profiles(folder)
            if not is_shared or any((profile.folder / name).exists() for name in (_CONFIG, DATABASE))
        ]

    def target_of(self, file: Path) -> Target | None:
        is_in_home = file.name in (_CONFIG, DATABASE) and file.is_file() and _is_home(file.parent)
        if is_in_home:
            return _target(profiles(file)[0])
        return Target(file, folder=file.parent) if file.name == _CONFIG else None

    def claims(self, config: Config) -> bool:
        # JSON is YAML too.
        return config.syntax == "json" and bool(config.document.children(("compression",)))

    def check_version(self, text: str) -> None:
        parse_version(text)

    def rules_behind(self, config: Config, audit: Audit, line: Line) -> Iterable[str]:
        place = first_loss(line)
        if place is None or not isinstance(config, HermesConfig):
            return ()
        return fitting_rules(config, audit, line, place)


def _target(profile: Profile) -> Target:
    return Target(profile.folder / _CONFIG, profile.name, profile.folder, HermesConfig.agent)


def _is_home(folder: Path) -> bool:
    return (folder / DATABASE).is_file() or folder.absolute().parent.name == "profiles"


LINTER = _HermesLinter(
    HermesConfig,
    rules_in(trigger_rules, content_rules),
    files_title="a Hermes home or config.yaml",
    usual_keys=tuple(_USUAL_KEYS.split()),
    checked_against="0.19.0",
)

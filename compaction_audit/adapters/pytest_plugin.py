"""The `compaction_floor` fixture. pytest loads this module in every run, so it imports nothing until it is used."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from compaction_audit.core.files import StrPath
    from compaction_audit.run.outcome import Result


class FloorFixture:
    """Audits, and fails the test unless the floor holds. It takes the options of `compaction_audit.audit`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def __call__(self, *paths: StrPath, **options: Any) -> Result:
        __tracebackhide__ = True
        from compaction_audit.run.api import audit

        result = audit(*paths, **self._with_policy(options))
        result.assert_floor()
        return result

    def messages(self, before: Sequence[Any], after: Sequence[Any], **options: Any) -> Result:
        """Audit the message lists before and after one compaction, and fail the test unless the floor holds."""
        __tracebackhide__ = True
        from compaction_audit.run.api import audit_messages

        result = audit_messages(before, after, **self._with_policy(options))
        result.assert_floor()
        return result

    def _with_policy(self, options: dict[str, Any]) -> dict[str, Any]:
        """Add the project's policy, so that it holds also when the test has moved to another folder."""
        from compaction_audit.gate.policy import Policy, find_policy

        return options | {"policy": options.get("policy") or find_policy(self._root) or Policy()}


@pytest.fixture(scope="session")
def compaction_floor(pytestconfig: pytest.Config) -> FloorFixture:
    """Assert that no compaction lost a line that matters: compaction_floor("run.jsonl", pins=["Never push"])."""
    return FloorFixture(pytestconfig.rootpath)

- id: compaction-audit-lint
  name: lint agent compaction settings
  description: Say what the compaction settings of Hermes, Claude Code and Codex really do.
  entry: audit-compaction lint
  language: python
  require_serial: true
  files: '(^|(^|/)\.?hermes/)(profiles/[^/]+/)?config\.yaml$|(^|/)\.claude/settings(\.local)?\.json$|(^|/)\.codex/config\.toml$'

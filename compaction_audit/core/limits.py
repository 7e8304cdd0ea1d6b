"""The stated limits. Each lies well above real use; past it, input is refused at once. See docs/limits.md."""

MIB = 1024 * 1024

MAX_LINE_BYTES = 64 * MIB
"""One record of a log. Real lines reach 1 MB, and a few with images."""

MAX_DOCUMENT_BYTES = 256 * MIB
"""A log that is one JSON document, and so cannot be streamed."""

MAX_NESTING = 200
"""Lists and objects inside each other, in a log."""

MAX_UNPACKED_BYTES = 4096 * MIB
"""What a gzip or zstd log may unpack to."""

MAX_UNPACK_RATIO = 1000
UNPACK_ALLOWANCE_BYTES = 256 * MIB
"""Beyond this size a log may not outgrow its packed form `MAX_UNPACK_RATIO` times. Real ones grow 5 to 30 times."""

MAX_DAMAGED_LINES = 1000
"""Lines of one log that cannot be read."""

MAX_BLANK_LINES = 1_000_000
"""In a row."""

RECENT_OUTPUT_CHARS = 4_000_000
"""How far back, in tool output, a compaction's kept tool results are searched: a window of a million tokens."""

MAX_ARGUMENT_CHARS = 10_000
"""One string among a tool call's arguments. Of a longer one the start and the end are kept."""

MAX_TEXT_BYTES = 16 * MIB
"""A file that is read whole: probes, settings, instructions, memory."""

MAX_YAML_BYTES = 1 * MIB
MAX_YAML_DEPTH = 64
MAX_YAML_ALIASES = 1000
MAX_YAML_NODES = 500_000
"""Values in a YAML file once its aliases are written out."""

REGEX_SECONDS = 1.0
"""One search with a probe's regular expression."""

import pytest

from compaction_audit.core.errors import InputError
from compaction_audit.core.files import decode

TEXT = "<?xml encoding='koi8-r'?>\r\ncafé"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "windows-1252"])
def test_the_encoding_is_named_and_a_declared_one_is_ignored(encoding):
    assert decode(TEXT.encode(encoding)) == (TEXT, encoding)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides(encoding):
    assert decode(f"\ufeff{TEXT}".encode(encoding))[0] == TEXT


def test_a_utf8_mark_stays_so_that_a_patch_applies():
    assert decode(TEXT.encode("utf-8-sig")) == (f"\ufeff{TEXT}", "utf-8")


@pytest.mark.parametrize("data", [b"<?xml encoding='koi8-r'?>\x81", "これは、テキストです。".encode("shift-jis")])
def test_no_other_encoding_is_guessed(data):
    with pytest.raises(InputError, match="not readable text"):
        decode(data)

"""What a failed save says."""

from types import SimpleNamespace

import pytest

from nanoverl.errors import RunError
from nanoverl.plugin.saves import explaining_failure


@pytest.mark.parametrize(
    ("words", "free", "is_full"),
    [
        ("basic_ios::clear: iostream error", 1 << 40, True),
        ("[enforce fail at inline_container.cc:668] . unexpected pos 64 vs 0", 1 << 40, True),
        ("some later torch's words", 4096, True),
        ("can't pickle that", 1 << 40, False),
    ],
)
def test_a_full_disk_is_named_however_torch_reports_it(tmp_path, monkeypatch, words, free, is_full):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free))
    with pytest.raises(RunError, match="step 3 could not be saved") as raised, explaining_failure(tmp_path, 3):
        raise RuntimeError(words)
    assert ("Make room" in str(raised.value), words in str(raised.value)) == (is_full, not is_full)

from collections import Counter

from tests.sweeps import ROOT


def test_no_two_source_files_share_a_name():
    names = Counter(path.name for path in (ROOT / "src").rglob("*.py"))
    assert [name for name, count in names.items() if count > 1] == ["__init__.py"]

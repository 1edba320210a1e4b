"""A folder's listing is short enough to tell what is in it."""

from collections import Counter
from pathlib import Path

import longconvert

PACKAGE = Path(longconvert.__file__).parent


def test_only_the_folder_of_families_has_more_than_fifteen_python_files():
    counts = Counter(path.parent.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("*.py"))
    assert {folder for folder, count in counts.items() if count > 15} == {"modeling/models"}

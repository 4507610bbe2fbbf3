"""One spelling for labels, and one for the names of columns."""

import re
import unicodedata
from functools import lru_cache


def tidy(label: str) -> str:
    """The label with its accents composed, and any run of blanks as one space."""
    return " ".join(unicodedata.normalize("NFC", label).split())


@lru_cache(1024)
def plain(name: str) -> str:
    """A column's name for comparing: `File Name`, `file_name` and `fileName` are all `filename`."""
    return re.sub(r"[\s_\-\ufeff]", "", unicodedata.normalize("NFC", name)).lower()

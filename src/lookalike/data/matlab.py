"""Benchmarks' MATLAB files. SciPy's reader crashes on some damaged ones, so it runs in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from lookalike.errors import LookalikeError

_TIMEOUT_SECONDS = 120
_TO_JSON = """
import json, sys, scipy.io
def plain(array):
    fields = array.dtype.names
    return [dict(zip(fields, row)) for row in array.ravel().tolist()] if fields else array.tolist()
content = scipy.io.loadmat(sys.argv[1], squeeze_me=True)
print(json.dumps({name: value for name, value in content.items() if not name.startswith("__")}, default=plain))
"""


def read_matlab(path: Path) -> Any:
    """Each variable by its name. An array is a list, and a struct array a list of dicts."""
    try:
        command = [sys.executable, "-P", "-c", _TO_JSON, str(path)]
        return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=_TIMEOUT_SECONDS).stdout)
    except subprocess.SubprocessError as error:
        raise LookalikeError(f"{path} is not a whole MATLAB file. Download it again.") from error

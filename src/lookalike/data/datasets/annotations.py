"""Benchmarks' pickle and MATLAB files, read without running what they name, and without crashing on damage."""

import io
import json
import pickle
import pickletools
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lookalike.errors import LookalikeError, first_line

_TIMEOUT_SECONDS = 120
_TO_JSON = """
import json, sys, scipy.io
def plain(array):
    fields = array.dtype.names
    return [dict(zip(fields, row)) for row in array.ravel().tolist()] if fields else array.tolist()
content = scipy.io.loadmat(sys.argv[1], squeeze_me=True)
print(json.dumps({name: value for name, value in content.items() if not name.startswith("__")}, default=plain))
"""


def read_pickle(path: Path, allowed: Mapping[tuple[str, str], object] | None = None) -> Any:
    """Plain containers only, and the callables in `allowed`, by module and name."""

    class Plain(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if not allowed or (module, name) not in allowed:
                raise pickle.UnpicklingError(f"it asks for {module}.{name}, which the official file does not")
            return allowed[module, name]

    content = path.read_bytes()
    try:
        # The unpickler allocates whatever a length or a place in its memo asks for.
        if any("PUT" in step.name and (place or 0) > len(content) for step, place, _ in pickletools.genops(content)):
            raise pickle.UnpicklingError("it asks for more memory than it could fill")
        return Plain(io.BytesIO(content), encoding="latin1").load()
    except Exception as error:  # a damaged pickle can raise anything
        raise LookalikeError(f"{path} cannot be read ({first_line(error)}). Download it again.") from error


def read_matlab(path: Path) -> Any:
    """Each variable by its name. An array is a list, and a struct array a list of dicts."""
    try:
        command = [sys.executable, "-P", "-c", _TO_JSON, str(path)]
        return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=_TIMEOUT_SECONDS).stdout)
    except subprocess.SubprocessError as error:
        raise LookalikeError(f"{path} is not a whole MATLAB file. Download it again.") from error

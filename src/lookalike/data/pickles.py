"""Benchmarks' pickle files, read without running what they name."""

import io
import pickle
import pickletools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lookalike.errors import LookalikeError, first_line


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

"""An earlier release as a peer, from this clone's history."""

import os
import subprocess
import sys
from pathlib import Path

RELEASE = "6d17875"


def release_environment(folder: Path) -> dict[str, str]:
    """Unpacks the release there. Under this environment, Python imports that in this code's place."""
    folder.mkdir()
    archive = subprocess.run(
        ["git", "archive", RELEASE], cwd=Path(__file__).parents[1], check=True, capture_output=True
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return os.environ | {"PYTHONPATH": str(folder / "src")}


def python(*arguments: object, environment: dict[str, str] | None = None) -> str:
    """What it prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout

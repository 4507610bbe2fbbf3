"""A job on several devices runs in fresh processes, which know nothing of a sweep.

Lightning starts each further process by running the first one's command again. If that were the
sweep's command, every process would run the whole sweep.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lookalike.cli.assembly import assemble_and_run
from lookalike.cli.guard import INTERRUPTED, explain, show_warnings_plainly, stop_on_sigterm
from lookalike.errors import LookalikeError
from lookalike.runs.trainer import quieten_lightning

_SECONDS_TO_STOP = 30


def run_in_new_processes(config: Mapping[str, Any], resume_from: Path | None, notes: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="lookalike-") as name:
        exchange = Path(name)
        (exchange / "job.json").write_text(json.dumps([config, resume_from and str(resume_from), notes]))
        first = subprocess.Popen([sys.executable, "-m", __name__, name], stdin=subprocess.PIPE, start_new_session=True)
        try:
            status = first.wait()
        except KeyboardInterrupt:
            if os.name == "posix":  # on Windows, Ctrl-C reaches all processes by itself
                first.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                first.wait(_SECONDS_TO_STOP)
            raise
        finally:
            first.kill()
            first.communicate()  # closes the pipe: none may stay behind, waiting for one that has died
        if (exchange / "error.txt").exists():
            raise LookalikeError((exchange / "error.txt").read_text(errors="replace"))
    if status == INTERRUPTED:
        raise KeyboardInterrupt
    if status:
        raise LookalikeError(
            f"One of the run's processes died (status {status}), perhaps out of memory. "
            "Run the same command again to go on from the last checkpoint."
        )


def _die_with_the_command() -> None:
    """All processes share the command's pipe, which closes however it ends. Then nothing locks the run's folder."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _work(exchange: Path) -> int:
    config, resume_from, notes = json.loads((exchange / "job.json").read_text())
    quieten_lightning()
    stop_on_sigterm()
    show_warnings_plainly()
    threading.Thread(target=_die_with_the_command, daemon=True).start()
    try:
        assemble_and_run(config, resume_from and Path(resume_from), notes)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        lost_peer = "Connection" in str(error) and "gloo" in str(error)
        # The first error is the cause. The other processes only lose their connection.
        if not lost_peer:
            with contextlib.suppress(FileExistsError), (exchange / "error.txt").open("x", errors="replace") as file:
                file.write(explain(error) or traceback.format_exc())
        os._exit(1)  # a tidy exit would wait for the other processes
    return 0


if __name__ == "__main__":
    sys.exit(_work(Path(sys.argv[1])))

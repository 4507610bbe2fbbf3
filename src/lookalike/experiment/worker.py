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
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from lookalike.errors import LookalikeError
from lookalike.experiment.also_test import further_data
from lookalike.experiment.build import build_data, build_model
from lookalike.experiment.run import RunPlan, run
from lookalike.experiment.trainer import quieten_lightning
from lookalike.guard import INTERRUPTED, explain, show_warnings_plainly, stop_on_sigterm

_SECONDS_TO_STOP = 30


def run_in_new_processes(plan: RunPlan) -> None:
    with tempfile.TemporaryDirectory(prefix="lookalike-") as name:
        exchange = Path(name)
        (exchange / "job.json").write_text(json.dumps(plan))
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


def _has_lost_a_process(exchange: Path, own: BaseFileLock) -> bool:
    """Each holds a lock for as long as it lives. A dying one's connections may close just before its lock."""
    for lock in (FileLock(started.with_suffix(".lock")) for started in exchange.glob("*.started")):
        if lock.lock_file != own.lock_file:
            with contextlib.suppress(Timeout), lock.acquire(timeout=0.5):
                return True
    return False


def _work(exchange: Path) -> int:
    plan = RunPlan(*json.loads((exchange / "job.json").read_text()))
    quieten_lightning()
    stop_on_sigterm()
    show_warnings_plainly()
    threading.Thread(target=_die_with_the_command, daemon=True).start()
    own = FileLock(exchange / f"{os.getpid()}.lock")
    own.acquire()
    (exchange / f"{os.getpid()}.started").touch()
    try:
        data = build_data(plan.config)
        run(plan, build_model(plan.config, lambda: data), data, further_data(plan.config))
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        # The first error is the cause. The other processes only lose their connection.
        if not _has_lost_a_process(exchange, own):
            with contextlib.suppress(FileExistsError), (exchange / "error.txt").open("x", errors="replace") as file:
                file.write(explain(error) or traceback.format_exc())
        os._exit(1)  # a tidy exit would wait for the other processes
    return 0


if __name__ == "__main__":
    sys.exit(_work(Path(sys.argv[1])))

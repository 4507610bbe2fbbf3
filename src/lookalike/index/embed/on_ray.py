"""Running the parts on Ray Data: one worker for each GPU of the cluster or, without any, for each core."""

import logging
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lookalike.checkpoint.file import contents, read_header, restore_encoder
from lookalike.errors import LookalikeError, first_line
from lookalike.index.embed.worker import Done, Job, Part
from lookalike.index.update.devices import Devices
from lookalike.nn.encoder import Encoder
from lookalike.threads import available_cores, batches

LOCAL = "local"

_PARTS_AT_ONCE = 500  # the driver holds their rows
_LOCAL_STORE_BYTES = 2**30


class _Worker:
    def __init__(self, job: Job, stored: Any, device: str | None) -> None:
        import ray

        stored = ray.get(stored)
        self._job, self._devices = job, Devices.named(device)
        self._encoder = restore_encoder(read_header(stored, "The model"), stored["state_dict"], "The model")

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        parts = map(pickle.loads, batch["part"])
        return {"done": list(map(pickle.dumps, self._job.run(parts, self._encoder, self._devices)))}


def plan_workers(nodes: Sequence[Mapping[str, float]], device: str | None) -> tuple[int, dict[str, float]]:
    """How many workers to start on nodes with these resources, and what each asks for. That fits every GPU node."""
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1 and device != "cpu"]
    if with_gpus:
        cores = min(node.get("CPU", 0) // node["GPU"] for node in with_gpus)
        return sum(int(node["GPU"]) for node in with_gpus), {"num_gpus": 1, "num_cpus": cores}
    if device not in (None, "cpu"):
        raise LookalikeError(f"No node of the Ray cluster has a GPU for --device {device}. Leave that out.")
    if not (cores := sum(int(node.get("CPU", 0)) for node in nodes)):
        raise LookalikeError("The Ray cluster has no core to work on yet. Start a worker node, and run this again.")
    return cores, {"num_cpus": 1}


def run_on_ray(address: str, job: Job, parts: Iterable[Part], encoder: Encoder, device: str | None) -> Iterator[Done]:
    """Ray starts a worker that has died again, and gives it the same part."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # it would warn of losing the model, which we hold
    try:
        import ray
        import ray.data
    except ModuleNotFoundError as error:
        raise LookalikeError("--ray needs Ray: pip install 'lookalike[ray]'") from error

    is_ours = not ray.is_initialized()
    own: dict[str, Any] = {
        "num_cpus": available_cores(),
        "include_dashboard": False,
        "object_store_memory": _LOCAL_STORE_BYTES,
        "_node_ip_address": "127.0.0.1",
    }
    try:
        if is_ours:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **(own if address == LOCAL else {}))
    except (ConnectionError, ValueError) as error:
        raise LookalikeError(
            f"Ray at {address} cannot be reached ({first_line(error)}). Give its address, or local."
        ) from error
    try:
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        count, each = plan_workers([node["Resources"] for node in ray.nodes() if node["Alive"]], device)
        stored = ray.put(contents(encoder, {}))
        for some in batches(parts, _PARTS_AT_ONCE):
            workers = ray.data.ActorPoolStrategy(size=min(count, len(some)), max_tasks_in_flight_per_actor=2)
            work = ray.data.from_items([{"part": pickle.dumps(part)} for part in some], override_num_blocks=len(some))
            done = work.map_batches(
                _Worker, batch_size=1, fn_constructor_args=(job, stored, device), compute=workers, **each
            )
            yield from (pickle.loads(row["done"]) for row in done.iter_rows())
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), LookalikeError | OSError):
            raise cause from None
        raise LookalikeError(
            f"Ray has given up ({type(error).__name__}: {str(error).strip().splitlines()[-1][:200]}). "
            "Every node needs Lookalike. Run the same command again to go on from the work done."
        ) from error
    finally:
        if is_ours:
            ray.shutdown()

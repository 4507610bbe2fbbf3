"""Running the parts on Ray Data: one worker for each GPU of the cluster or, without any, for each core."""

import logging
import os
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from lookalike.errors import LookalikeError, first_line
from lookalike.images.decode import UnreadableImage
from lookalike.index.embed.worker import Done, Job, Part
from lookalike.index.encoding.devices import Devices
from lookalike.index.encoding.precision import ExtractorGraph
from lookalike.index.encoding.running import Runner
from lookalike.terminal import note
from lookalike.threads import available_cores, batches

LOCAL = "local"
MOST_TRIES = 3

_PARTS_AT_ONCE = 500  # the driver holds their rows
_LOCAL_STORE_BYTES = 2**30


class _Tries:
    """Outlives the workers, and counts how often each part has been begun."""

    def __init__(self) -> None:
        self._counts = Counter[int]()

    def begin(self, part: int) -> int:
        self._counts[part] += 1
        return self._counts[part]


class _Worker:
    def __init__(self, job: Job, network: Any, fit: str, device: str | None, tries: Any) -> None:
        import ray

        network, self._job, self._tries = ray.get(network), job, tries
        graph = ExtractorGraph(network.graph, network.graph_precision)
        self._runner = Runner(network.encoder, lambda: graph, Devices.named(device), fit=fit)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {"done": [pickle.dumps(self._run(pickle.loads(part))) for part in batch["part"]]}

    def _run(self, part: Part) -> Done:
        import ray

        if ray.get(self._tries.begin.remote(part.seen[0])) > MOST_TRIES:
            reason = f"the part that it is in has killed {MOST_TRIES} workers"
            return Done(0, 0, {name: UnreadableImage(name, reason) for name in part.rows.names}, "")
        return next(self._job.run([part], self._runner))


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


def run_on_ray(address: str, job: Job, parts: Iterable[Part], runner: Runner, device: str | None) -> Iterator[Done]:
    """Ray starts a worker that has died again, and gives it the same part, up to `MOST_TRIES` times."""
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
        free = ray.available_resources()
        if free.get("CPU", 0) < each["num_cpus"] or free.get("GPU", 0) < each.get("num_gpus", 0):
            wanted = f"{each['num_cpus']:g} cores{' and a GPU' * ('num_gpus' in each)}"
            note(f"A worker needs {wanted}, and other jobs hold the cluster's. This one waits for them.")
        arguments = job, ray.put(runner.network), runner.fit, device, ray.remote(num_cpus=0)(_Tries).remote()
        for some in batches(parts, _PARTS_AT_ONCE):
            workers = ray.data.ActorPoolStrategy(size=min(count, len(some)), max_tasks_in_flight_per_actor=2)
            work = ray.data.from_items([{"part": pickle.dumps(part)} for part in some], override_num_blocks=len(some))
            done = work.map_batches(_Worker, batch_size=1, fn_constructor_args=arguments, compute=workers, **each)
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

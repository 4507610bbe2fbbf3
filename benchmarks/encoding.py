"""Indexing and requests beside the plain ways to run the same backbone, on equal cores, from JPEG files.

    python benchmarks/encoding.py --json
    python benchmarks/encoding.py --photos PHOTOS --labelled HOLIDAYS GROCERIES --checkpoint runs/hdsh --json

The plain peer is the faster of a transformers loop, at its best precision and batch size, and ONNX Runtime in float32.
The sides take turns, and each figure is a median over the rounds. OpenVINO runs where it is installed.
Without --photos, they are views of the demo's photographs.
"""

import argparse
import contextlib
import importlib.util
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import torch
from measuring import ROUNDS, show
from PIL import Image
from releases import python, release_environment
from serving import LOOKALIKE, seconds
from serving_photos import copied, write_views
from transformers import AutoModel

from lookalike import update_index
from lookalike.data.sources.folder import list_images
from lookalike.evaluation.measures import step_ap
from lookalike.index.hits import Options
from lookalike.index.search import Searcher
from lookalike.index.storage.folder import IndexStore
from lookalike.nn.backbones import DEFAULT_BACKBONE
from lookalike.threads import chunks, compute_threads

FIRST, MORE, NUM_TRIED, NUM_REQUESTS = 200, 200, 32, 40
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

Network = Callable[[np.ndarray], object]


def pixels(photo: Path) -> np.ndarray:
    image = np.asarray(Image.open(photo).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC), np.float32)
    return ((image / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)


def loop(network: Network, batch_size: int, threads: int = 1) -> Callable[[Sequence[Path]], None]:
    def encode(photos: Sequence[Path]) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda some: network(np.stack(list(map(pixels, some)))), chunks(photos, batch_size)))

    return encode


def peers(work: Path) -> dict[str, dict[str, Any]]:
    """Each kind's ways to encode some photos."""
    import onnxruntime

    model, cores = AutoModel.from_pretrained(DEFAULT_BACKBONE).eval(), compute_threads()

    def by_torch(dtype: torch.dtype) -> Network:
        def run(batch: np.ndarray) -> object:
            with torch.inference_mode(), torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
                return model(torch.from_numpy(batch))

        return run

    file, example = work / "plain.onnx", (torch.zeros(2, 3, 224, 224),)
    torch.onnx.export(model, example, file, input_names=["x"], dynamic_shapes=({0: "batch"},), verbose=False)
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = cores
    session = onnxruntime.InferenceSession(file, options)
    dtypes = [torch.float32, *[torch.bfloat16] * bool(re.search("avx512_bf16|amx_bf16", processor()[1]))]
    plain = {f"{dtype} {size}": loop(by_torch(dtype), size) for dtype in dtypes for size in (1, 16)}
    plain |= {f"onnxruntime {size}": loop(lambda batch: session.run(None, {"x": batch}), size) for size in (1, 16)}
    if not importlib.util.find_spec("openvino"):
        return {"plain": plain}
    import openvino

    (graph := openvino.Core().read_model(file)).reshape([1, 3, 224, 224])
    vino = {}
    for streams in {1, cores}:  # it takes bfloat16 by itself where the processor has it
        compiled = openvino.Core().compile_model(graph, "CPU", {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": cores})
        vino[f"{streams} streams"] = loop(
            lambda batch, own=compiled: own.create_infer_request().infer(batch), 1, streams
        )
    return {"plain": plain, "openvino": vino}


def fastest(ways: dict[str, Any], photos: Sequence[Path]) -> str:
    for encode in ways.values():
        encode(photos[:2])
    times = in_turns({name: partial(seconds, partial(encode, photos)) for name, encode in ways.items()})
    return min(times, key=times.__getitem__)


def in_turns(contestants: dict[str, Callable[[], float]]) -> dict[str, float]:
    """Each one's median result. They take turns, so that a change in the machine's load hits all alike."""
    rounds = [{name: measure() for name, measure in contestants.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in contestants}


def measure_first_index(work: Path, photos: Sequence[Path]) -> dict[str, float]:
    """It leaves today's index in `work`."""

    def first_index(index: Path, environment: dict[str, str] | None) -> float:
        shutil.rmtree(index, ignore_errors=True)
        return seconds(lambda: python("-m", "lookalike", "index", source, index, environment=environment))

    source, release = copied(photos, work / "photos"), release_environment(work / "release")
    times = in_turns(
        {"then": partial(first_index, work / "earlier", release), "now": partial(first_index, work / "index", None)}
    )
    return {"first_index": times["then"] / times["now"], "first_index_seconds": times}


def measure_speed(work: Path, photos: Sequence[Path]) -> dict[str, Any]:
    """Our rate is that of an update with new photos, less the time of one with a single new photo."""
    figures: dict[str, Any] = measure_first_index(work, photos[:FIRST])

    # In the precision that it has chosen, and as a model that is not fitted again.
    figures["precision"] = precision = IndexStore(work / "index").read_finished().header.encoder.precision
    model = shutil.copy(next(work.glob("index/encoder-*")), work / "model")
    update_index(copied(photos[:1], work / "photos"), work / "started", checkpoint=model, precision=precision)

    def update(some: Sequence[Path]) -> float:
        shutil.rmtree(work / "growing", ignore_errors=True)
        index = shutil.copytree(work / "started", work / "growing")
        return seconds(partial(update_index, copied([photos[0], *some], work / "photos"), index))

    def rate(encode: Callable[[Sequence[Path]], None]) -> float:
        return len(more) / seconds(lambda: encode(more))

    more, ways = photos[FIRST:], peers(work)
    best = {kind: fastest(own, photos[:NUM_TRIED]) for kind, own in ways.items()}
    contestants = {kind: partial(rate, ways[kind][name]) for kind, name in best.items()}
    rates = in_turns({"ours": lambda: (len(more) - 1) / (update(more) - update(more[:1])), **contestants})
    figures |= {"peers": best, "index_speedup": rates["ours"] / rates["plain"], "photos_per_second": rates}
    figures["over_openvino"] = rates["ours"] / rates["openvino"] if "openvino" in rates else None
    singly = {name: way for name, way in ways["plain"].items() if name.endswith(" 1")}
    return figures | measure_requests(work / "index", singly[fastest(singly, photos[:8])], photos[:NUM_REQUESTS])


def measure_requests(index: Path, plain: Callable[[Sequence[Path]], None], photos: Sequence[Path]) -> dict[str, Any]:
    def request(photo: Path) -> None:
        client.post("/search", content=photo.read_bytes()).raise_for_status()

    def median_ms(ask: Callable[[Path], None]) -> float:
        return 1000 * statistics.median(seconds(partial(ask, photo)) for photo in photos)

    command = [*LOOKALIKE, "serve", str(index), "--port", "0", "--no-access-log"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.findall(r"http://\S+", server.stdout.readline())[0]
            with httpx.Client(base_url=address, trust_env=False) as client:
                ms = in_turns(
                    {"ours": partial(median_ms, request), "plain": partial(median_ms, lambda one: plain([one]))}
                )
        finally:
            server.terminate()
    return {"request_speedup": ms["plain"] / ms["ours"], "request_ms": ms}


def mean_ap(source: Path, index: Path, **options: Any) -> float:
    """Each photo searches the others, as it is served."""
    update_index(source, index, **options)
    searcher, aps = Searcher(snapshot := IndexStore(index).read_finished()), []
    items = snapshot.numbered(snapshot.present())
    for item, hits in zip(items, searcher.search(list(map(searcher.like, items)), Options(len(items))), strict=True):
        if len(ranks := np.flatnonzero([hit.labels == item.labels for hit in hits if hit.id != item.id])):
            aps.append(step_ap(ranks, len(ranks)))
    return float(np.mean(aps))


def measure_accuracy(work: Path, sources: Sequence[Path], checkpoint: Path | None) -> dict[str, Any]:
    jobs = {source.name: (source, None) for source in sources}
    jobs |= {f"{sources[-1].name}, by the checkpoint": (sources[-1], checkpoint)} if checkpoint else {}
    maps = {
        name: {
            each: mean_ap(source, work / f"{name} {each}", checkpoint=model, precision=each)
            for each in ("float32", "int8")
        }
        for name, (source, model) in jobs.items()
    }
    return {"map_cost": max(own["float32"] - own["int8"] for own in maps.values()), "map": maps}


def processor() -> tuple[str, str]:
    """Its name and its flags."""
    about = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    return next(iter(re.findall(r"model name\s*: (.*)", about)), platform.processor()), about


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=Path, help=f"a folder of {FIRST + MORE} or more")
    parser.add_argument("--labelled", type=Path, nargs="+", default=[], help="sources on which to compare the mAP")
    parser.add_argument("--checkpoint", type=Path, help="also compare this model's mAP, on the last of those")
    parser.add_argument("--only", choices=("speed", "accuracy"))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    figures = {"processor": processor()[0], "has_vnni": "vnni" in processor()[1], "cores": compute_threads()}
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        if options.only != "accuracy":
            if options.photos is None:
                write_views(Path(scratch, "views"), FIRST + MORE)
            folder = options.photos or Path(scratch, "views")
            figures |= measure_speed(Path(scratch), [folder / name for name in list_images(folder)[: FIRST + MORE]])
        if options.labelled and options.only != "speed":
            figures |= measure_accuracy(Path(scratch), options.labelled, options.checkpoint)
    show(figures, options.json)


if __name__ == "__main__":
    main()

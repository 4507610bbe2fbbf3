"""Stores what a release leaves on a user's disk besides indexes: run folders, finished and stopped, and embeddings.

    PYTHONPATH=tests python tests/formats/store_runs.py tests/formats/runs-4.zip

Run it with the release's own code, and never again afterwards.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from formats.store import write_tiny_backbone
from pytorch_lightning import Callback
from support import QUICK, folder_data, write_photos

from lookalike import embed
from lookalike.cli.main import dispatch

BACKBONE = "backbone.name=tiny", "backbone.weights=random", "backbone.image_size=56"
DATA = *folder_data("photos"), "data.val_fraction=0.3"
AVERAGE = "+callbacks.average._target_=pytorch_lightning.callbacks.EMAWeightAveraging", "+callbacks.average.decay=0.9"
LEARNT = {
    "hdsh": ["model=hdsh"],
    "tuned": ["model=hdsh", "model.trainable_stages=all", "model.augment=false"],
    "csq": ["model=csq"],
    "orthohash": ["model=orthohash"],
    "multilayer_learnt": ["model=multilayer_learnt", "model.dim=8"],
    "hdsh_bytes": ["model=hdsh", "model.bytes=8"],
    "proxy_anchor": ["model=proxy_anchor", "model.dim=8"],
    "last_stage": ["model=multi_similarity", "model.miner=null", "model.dim=8", "model.trainable_stages=1"],
    "adapted": ["model=hdsh", "model.bytes=8", "model.lora_rank=2", "model.blend=0.5"],
    "nested": ["model=csq", "model.nested=[8,12]"],
    "averaged": ["model=csq", "model.trainable_stages=1", "model.blend=0.5", *AVERAGE],
}
FITTED = {"spoc": ["model=spoc"], "crow": ["model=crow"], "lsh": ["model=lsh"], "pq": ["model=pq"]}


def command(name, folder):
    return ["train", *(LEARNT | FITTED)[name], *BACKBONE, *DATA, *QUICK, "trainer.max_epochs=3", f"output_dir={folder}"]


def stop_in_the_last_epoch(self, trainer, *_):
    if trainer.current_epoch == 2:
        raise KeyboardInterrupt


def write_sample():
    write_photos(Path("photos"), count=10)
    write_tiny_backbone(Path("tiny"))
    for name in LEARNT | FITTED:
        assert not dispatch(command(name, f"finished/{name}"))
    for name in LEARNT:
        stopping = mock.patch.object(Callback, "on_train_batch_start", stop_in_the_last_epoch)
        with stopping, contextlib.suppress(KeyboardInterrupt):
            dispatch(command(name, f"stopped/{name}"))
    embed("photos", "embeddings", checkpoint="finished/spoc/model.ckpt")
    for large in [*Path().rglob("report.html"), *Path("finished").glob("[!h]*/last.ckpt")]:
        large.unlink()


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_sample()
        shutil.make_archive(str(target.with_suffix("")), "zip")

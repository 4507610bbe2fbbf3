"""Folders of embeddings: kept in line with their source, on Ray, and into indexes and databases."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as parquet
import pytest
from support import crop, finish, folder_data, save, start, write_photos
from test_docs import blocks, run_as_typed

from lookalike import PhotoIndex, embed, update_index
from lookalike.index.embed.folder import Output

PAGE = "docs/large-collections.md"


def assert_same_rows(folder, other, tolerance=1e-4):
    ours, theirs = (parquet.read_table(each).sort_by("id") for each in (folder, other))
    assert ours.select(["id", "path", "label", "picture"]).equals(theirs.select(["id", "path", "label", "picture"]))
    np.testing.assert_allclose(*(np.stack(each["embedding"].to_numpy()) for each in (ours, theirs)), atol=tolerance)


def ranking(index, query):
    return [hit.id for hit in PhotoIndex(index).search(query)]


def test_a_run_goes_on_after_a_crash_and_follows_its_source(lookalike, own_photos, photos, model, monkeypatch):
    write = Output.write_table
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Output, "write_table", lambda *given: write(*given) or 1 / 0)
        embed(own_photos, "rows", checkpoint=model)
    assert "not finished" in lookalike.refuses("index", "rows", "index")
    assert embed(own_photos, "rows").encoded == 32

    (own_photos / "coffee/00.jpg").unlink()
    (own_photos / "coffee/01.jpg").write_bytes(b"no picture")
    save(crop("coffee", 77), own_photos / "coffee/02.jpg")
    done = embed(own_photos, "rows")
    assert (done.total, done.encoded, list(done.skipped)) == (46, 1, ["coffee/01.jpg"])
    embed(own_photos, "fresh", checkpoint=model)
    assert_same_rows("rows", "fresh")
    assert "holds the embeddings of" in lookalike.refuses("embed", photos, "rows")
    assert "holds other files" in lookalike.refuses("embed", photos, own_photos)


def test_ray_outlives_a_worker_and_goes_on_after_its_driver(lookalike, model, tmp_path):
    photos = write_photos(tmp_path / "photos", 120)
    command = "-m", "lookalike", "embed", photos, "rows", "--checkpoint", model, "--ray", "local"
    driver = start("-X", "utf8", *command, cwd=".")

    def wait_for(parts):
        while len(list(Path("rows").glob("part-*"))) < parts:
            assert driver.poll() is None, finish(driver)
            time.sleep(0.005)

    wait_for(1)
    started = psutil.Process(driver.pid).children(recursive=True)
    workers = [each for each in started if each.status() != "zombie" and "_Worker" in "".join(each.cmdline())]
    assert len(workers) >= min(len(os.sched_getaffinity(0)), 2)
    workers[0].kill()
    wait_for(10)
    started = psutil.Process(driver.pid).children(recursive=True)
    os.killpg(driver.pid, signal.SIGKILL)
    for each in psutil.wait_procs(started, timeout=0)[1]:
        each.kill()
    finish(driver, -signal.SIGKILL)

    assert 0 < embed(photos, "rows").encoded <= 480 - 300
    embed(photos, "here", checkpoint=model)
    assert_same_rows("rows", "here", tolerance=0.03)  # Ray's workers may compute in bfloat16


@pytest.mark.usefixtures("without_onnx")
@pytest.mark.parametrize(("method", "options"), [("gem", []), ("gem", ["--bytes", 8]), ("hdsh", [])])
def test_an_index_leaves_and_comes_back_without_encoding(lookalike, photos, monkeypatch, method, options):
    lookalike.train("run", f"model={method}", *folder_data(photos))
    lookalike("index", photos, "direct", "--checkpoint", "run", *options)
    lookalike("embed", photos, "rows", "--checkpoint", "run")
    lookalike("export", "direct", "exported")
    lookalike("export", "direct", "one.parquet")
    assert_same_rows("exported", "one.parquet", tolerance=0)
    monkeypatch.delattr("lookalike.index.encoding.devices.Devices.encode")
    lookalike("index", "exported", "back")
    lookalike("index", "rows", "embedded", *options)
    query = photos / "coffee/03.jpg"
    assert ranking("back", query) == ranking("direct", query)
    assert ranking("embedded", query)[: 1 if options else 10] == ranking("direct", query)[: 1 if options else 10]
    assert update_index("rows", "embedded").total == 48


@pytest.mark.usefixtures("tiny_default_backbone")
@pytest.mark.parametrize("database", ["pgvector", "lancedb"])
def test_a_database_that_is_loaded_as_the_manual_says_gives_our_hits(lookalike, photos, request, database):
    Path("photos").symlink_to(photos)
    save(crop("coffee", 99), Path("query.jpg"))
    for line in blocks(PAGE, "sh")[0].splitlines():
        run_as_typed(lookalike, line.replace("--bytes 16", ""))
    if database == "pgvector":
        request.getfixturevalue("postgres")
    first, *others = blocks(PAGE, "python")
    exec(first + next(block for block in others if database in block), names := {})
    assert names["ids"] == ranking("photos.index", "query.jpg")


def test_embeddings_are_indexed_without_torch_in_the_users_process(lookalike, photos, model):
    """The script has no `__main__` guard, and must run once all the same."""
    embed(photos, "rows", checkpoint=model)
    Path("script.py").write_text(
        "import sys, lookalike\n"
        "print(lookalike.update_index('rows', sys.argv[1], bytes=8).total, 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "script.py", "apart"], capture_output=True, text=True, check=True)
    assert done.stdout == "48 False\n"
    update_index("rows", "together", bytes=8)
    apart, together = (PhotoIndex(name).search(photos / "coffee/00.jpg", 48) for name in ("apart", "together"))
    assert [hit.name for hit in apart] == [hit.name for hit in together]

    Path("rows/_encoder.ckpt").write_bytes(b"cut off")
    done = subprocess.run([sys.executable, "-m", "lookalike", "index", "rows", "new"], capture_output=True, text=True)
    assert done.returncode and "_encoder.ckpt" in done.stderr and "Traceback" not in done.stderr

"""Containers, shares, and folders that hold other things."""

import os
import subprocess
import sys
from pathlib import PureWindowsPath

import pytest

from lookalike import threads
from lookalike.cache import folder as cache
from lookalike.index.storage.catalogue import sqlite_uri


@pytest.mark.parametrize(("quota", "cores"), [("150000 100000", 2), ("max 100000", 32)])
def test_a_quota_and_omp_num_threads_limit_the_threads(tmp_path, monkeypatch, quota, cores):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert (threads.available_cores(), threads.compute_threads()) == (cores, min(cores, 4))


def test_sqlite_is_given_no_host():
    assert sqlite_uri(PureWindowsPath(r"\\nas\share\a b.sqlite")) == "file:////nas/share/a%20b.sqlite"
    assert sqlite_uri(PureWindowsPath(r"C:\a.sqlite")) == "file:///C:/a.sqlite"


@pytest.mark.usefixtures("cold_cache")
def test_clearing_the_cache_deletes_only_what_it_made():
    for name in ("features", "demo-1", "main"):
        cache.part_folder(name).mkdir(parents=True)
    cache.clear()
    assert os.listdir(cache.cache_folder()) == ["lookalike-main"]


def test_codes_are_searched_where_numba_has_nowhere_to_keep_its_cache():
    script = """
import numba.core.caching, numpy as np
numba.core.caching.CacheImpl._locator_classes.clear()  # as with a read-only install and no home
from lookalike.search import Codes, Gallery
codes = Codes(1 << np.arange(8, dtype=np.uint8)[:, None], 8)
print(Gallery(codes).search(codes, 1).positions.ravel().tolist())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == str(list(range(8))), result.stderr

import os

# Before torch is imported: tests run side by side, and some of them fork.
os.environ["OMP_NUM_THREADS"] = "1"

import shutil
from pathlib import Path

import pytest
from support import Commands, tiny_backbone, write_photos

# Each of these starts processes, or runs a whole command many times.
SLOW = (
    "tests/runs/",
    "tests/benchmarks/",
    "tests/collection/",
    "tests/deploy/",
    "tests/server/",
    "tests/formats/",
    "tests/test_docs",
    "tests/test_real",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if not item.nodeid.startswith(SLOW) and not {"lookalike", "real_data"} & {*item.fixturenames}:
            item.add_marker("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("LOOKALIKE_CACHE", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        patch.setenv("NETRC", os.devnull)
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("WANDB_API_KEY", "WANDB_MODE"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _export_only_where_asked(request, monkeypatch):
    """Exporting takes seconds for each index, so only tests marked `onnx` search through ONNX Runtime."""
    if not request.node.get_closest_marker("onnx"):
        monkeypatch.setattr("lookalike.collection.stored_encoder.write_graphs", lambda *_: ((), []))


@pytest.fixture
def tiny_default_backbone(monkeypatch):
    monkeypatch.setattr("lookalike.collection.encoding.create_backbone", tiny_backbone)


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_CACHE", str(tmp_path / "cold cache"))


@pytest.fixture
def lookalike(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    return Commands(capfd)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Four class folders of twelve crops of a real photograph each. Shared: do not change."""
    return write_photos(tmp_path_factory.mktemp("photos"), count=12)


@pytest.fixture
def own_photos(photos, tmp_path):
    return Path(shutil.copytree(photos, tmp_path / "my photos (2024)"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LOOKALIKE_TEST_DATA"):
        pytest.skip("LOOKALIKE_TEST_DATA is not set")
    return Path(os.environ["LOOKALIKE_TEST_DATA"])

"""Keys, changes, replicas, damage and rollouts."""

import base64
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import venv
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from server.test_api import QUERY, eventually
from support import ROOT, crop, folder_data, save

from lookalike import LookalikeError, PhotoIndex, update_index
from lookalike.index.search import Searcher
from lookalike.server.access import Access

THROUGH_A_PROXY = {"X-Forwarded-For": "192.0.2.1"}


def first_hit(client, **headers):
    return client.post("/search?k=1", content=QUERY, headers=headers).json()["hits"][0]


def test_others_and_changes_need_a_key_unless_it_is_open_on_purpose():
    for settings, is_loopback in [({"is_writable": True}, True), ({}, False)]:
        with pytest.raises(LookalikeError, match="--api-key-file"):
            Access(**settings).on("host", is_loopback=is_loopback)
        for leave in ({"keys": ["a"]}, {"is_open": True}):
            assert bool(Access(**settings, **leave).on("host", is_loopback=is_loopback).host_names) == is_loopback
    with pytest.raises(LookalikeError, match="names no site"):
        Access(origins=["*"]).on("host", is_loopback=True)


def test_every_route_but_the_page_and_the_health_check_needs_the_key(serve):
    client = serve(keys=["old", "new"], is_writable=True, origins=["https://Shop.example/"]).client
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods:
            for wrong in ("", "Bearer ne", "Basic new"):
                status = client.request(
                    method, path.replace("{id}", "coffee/00.jpg"), headers={"Authorization": wrong}
                ).status_code
                assert status == (200 if path == "/health" else 401), (method, path)
    assert client.get("/labels", headers={"Authorization": "bearer old"}).status_code == 200
    assert 'lookalike_requests_total{method="GET",route="/photos/{id}",status="401"} 3.0' in client.get("/metrics").text
    assert "lookalike_photos 48.0" in client.get("/metrics").text
    for origin, is_allowed in [("https://shop.example", True), ("https://other.example", False)]:
        asked = {
            "Origin": origin,
            "Access-Control-Request-Method": "PUT",
            "Access-Control-Request-Headers": "authorization, content-type",
        }
        assert (client.options("/items/a", headers=asked).status_code == 200) == is_allowed


def test_changes_show_at_once_and_outlast_an_update(serve):
    client = serve(keys=["key"], is_writable=True).client
    assert client.put("/items/A/17?label=cup&field=price=7", content=QUERY).json()["fields"] == {"price": "7"}
    assert client.patch("/items/A/17", json={"fields": {"price": 8, "new": True}}).status_code == 200
    assert client.delete("/items/coffee/00.jpg").status_code == 204
    assert client.put(
        "/items/form", files={"file": Path("photos/chelsea/00.jpg").read_bytes()}, data={"fields": '{"sku": 99}'}
    ).is_success
    many = {
        "put": {"json": {"picture": base64.b64encode(Path("photos/chelsea/01.jpg").read_bytes()).decode()}},
        "patch": {"coffee/01.jpg": {"label": "tea"}},
    }
    for response, status in [
        (client.post("/items", json=many | {"delete": ["coffee/00.jpg"]}), 404),
        (client.get("/items/json"), 404),
        (client.post("/items", json=many), 200),
        (client.put("/items/bad", content=b"no picture"), 400),
        (client.patch("/items/form", json={"sku": 1}), 422),
        (client.patch(f"/items/{os.path.abspath('photos/coffee/02.jpg')}", json={}), 404),
    ]:
        assert response.status_code == status, response.text
    for _ in range(2):
        assert (
            first_hit(client).items() > {"id": "A/17", "label": "cup", "fields": {"price": "8", "new": "True"}}.items()
        )
        assert [client.get(f"/photos/{id}").status_code for id in ("A/17", "json", "coffee/00.jpg")] == [200, 200, 404]
        assert client.get("/labels").json().items() > {"cup": 1, "tea": 1, "coffee": 10}.items()
        fit = client.get("/health").json()["fit"]
        assert update_index("photos/shop.csv", "index", refit=True).total == 50
        assert eventually(lambda: client.get("/health").json()["fit"] != fit or fit == PhotoIndex("index").fit)  # noqa: B023


def test_only_a_local_caller_sees_paths_and_only_on_request(serve, tmp_path):
    PhotoIndex("index").add(outside := save(crop("coffee", 99), tmp_path / "an inbox/new.png"))
    assert "path" not in first_hit(serve().client)
    client = serve(is_open=True, is_writable=True, shows_paths=True).client
    assert first_hit(client)["path"] == str(outside)
    hit = first_hit(client, **THROUGH_A_PROXY)
    assert (hit["name"], "path" in hit) == ("new.png", False)
    client.headers.update(THROUGH_A_PROXY)
    said = [client.patch(f"/items/{hit['id']}", json={"label": "x"}), client.get("/photos?count=100&cards=true")]
    assert said[0].json()["label"] == "x"
    said += [client.get(f"/photos/{id}/hits?crop=500,500,600,600") for id in ("coffee/00.jpg", hit["id"])]
    os.remove(next(Path("index").glob("head-*")))
    Path("index/index.json").write_text("{")
    assert eventually(lambda: "problem" in client.get("/health").json())
    said += [client.get("/health"), client.delete("/items/coffee/00.jpg")]
    assert [response.text for response in said if tmp_path.name in response.text or "inbox" in response.text] == []


@pytest.mark.parametrize("model", [None, "model=hdsh", "model=hdsh_bytes", "model=pq"])
def test_a_replica_finds_more_like_this_without_the_photos(serve, lookalike, photos, model):
    if model:
        lookalike.train("run", *folder_data(photos), model)
        update_index("photos/shop.csv", "index", checkpoint="run")
    lookalike("backup", "index", "elsewhere/replica")
    client = serve("elsewhere/replica").client

    def more():
        return [client.get(f"/photos/coffee/0{number}.jpg/hits").json()["hits"] for number in range(5)]

    with_photos = more()
    shutil.rmtree("photos")
    shared = [
        len({hit["id"] for hit in ours} & {hit["id"] for hit in theirs})
        for ours, theirs in zip(more(), with_photos, strict=True)
    ]
    assert sum(shared) >= 35
    assert [hits[0]["score"] for hits in more()] == pytest.approx([hits[0]["score"] for hits in with_photos], abs=0.4)
    assert client.get("/min-score").json()["photos"] == 48


def test_a_picture_is_served_from_any_of_its_copies(serve):
    PhotoIndex("index").add_many(shutil.copy("photos/coffee/00.jpg", f"photos/{name}.jpg") for name in "ab")
    client = serve().client
    picture = client.get("/items/a.jpg").json()["picture"]
    for name, status in [("a.jpg", 200), ("coffee/00.jpg", 200), ("b.jpg", 404)]:
        os.remove(f"photos/{name}")
        assert client.get(f"/photos/{picture}").status_code == status


def test_a_backup_that_is_copied_over_a_served_index_is_taken_up_and_health_tells_the_truth(
    server, lookalike, monkeypatch
):
    client = server.client
    lookalike("backup", "index", "backup")
    PhotoIndex("index").remove(best := first_hit(client)["id"])
    assert eventually(lambda: first_hit(client)["id"] != best)
    for file in (*Path("index").glob("photos-*"), *Path("index").glob("signatures-*")):
        file.write_bytes(b"")  # as cp leaves them for a moment
    assert [client.post("/search", content=QUERY).status_code, client.get("/health").status_code] == [500, 503]
    subprocess.run(["cp", "-a", "backup/.", "index"], check=True)
    assert eventually(lambda: client.get("/health").json()["status"] == "ok")
    assert first_hit(client)["id"] == best

    with monkeypatch.context() as patch:
        patch.setattr(Searcher, "encode", lambda *_: 1 / 0)
        assert [
            client.post("/search", content=QUERY).status_code,
            httpx.get(f"{server.address}/health", trust_env=False).status_code,
        ] == [500, 503]
    assert eventually(lambda: client.get("/health").status_code == 200)


def test_the_manuals_rollout_and_the_way_back_under_load(serve, lookalike, photos):
    lookalike.train("runs/new", *folder_data(photos), "model=hdsh")
    Path("index").rename("shop.index")
    client, done = serve("shop.index", keys=["key"], is_writable=True).client, threading.Event()
    forth, back = re.findall(
        r"```sh\n(.*?)```", (ROOT / "docs/operating.md").read_text().partition("## A new model")[2], re.DOTALL
    )[:2]

    def keep_asking():
        answers = [client.post("/search", content=QUERY) for _ in iter(done.is_set, True)]
        return {(answer.status_code, len(answer.json()["hits"]), answer.json()["fit"]) for answer in answers}

    def keep_adding():
        content = Path("photos/coffee/00.jpg").read_bytes()
        return [
            client.put(f"/items/{number}?field=sku={number}", content=content).status_code
            for number, _ in enumerate(iter(rolled.is_set, True))
        ]

    def run(block):
        for line in block.splitlines():
            lookalike(*shlex.split(line.replace(" shop.csv", " photos/shop.csv"))[1:])
        assert eventually(lambda: client.get("/health").json()["fit"] == PhotoIndex("shop.index").fit)
        return client.post("/search", content=QUERY).json()["fit"]

    rolled, old = threading.Event(), PhotoIndex("shop.index").fit
    with ThreadPoolExecutor(3) as clients:
        try:
            asking, adding = [clients.submit(keep_asking) for _ in range(2)], clients.submit(keep_adding)
            new = run(forth)
            rolled.set()
            assert set(added := adding.result()) == {200}
            assert len(PhotoIndex("shop.index").search(QUERY, 10_000)) == 48 + len(added)
            assert run(back) == old != new
        finally:
            rolled.set()
            done.set()
    assert asking[0].result() | asking[1].result() == {(200, 10, old), (200, 10, new)}


def installed_for(requirements, found):
    for requirement in map(Requirement, requirements):
        is_needed = not requirement.marker or requirement.marker.evaluate({"extra": ""})
        if is_needed and (package := metadata.distribution(requirement.name)).name not in found:
            found[package.name] = package
            installed_for(package.requires or (), found)
    return found


@pytest.mark.usefixtures("serve")
def test_it_serves_from_an_environment_that_holds_only_the_listed_packages():
    """Their files are linked from this one's, which saves the download."""
    venv.create("fresh", symlinks=True)
    (site,) = Path("fresh").glob("lib/*/site-packages")
    listed = [line for line in (ROOT / "requirements-serve.txt").read_text().splitlines() if not line.startswith("#")]
    packages, size = [*installed_for(listed, {}).values(), metadata.distribution("lookalike")], 0
    for package in packages:
        size += sum(file.size or 0 for file in package.files)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
    assert 100e6 < size < 600e6
    assert subprocess.run(["fresh/bin/python", "-c", "import torch"], capture_output=True, check=False).returncode

    update_index("photos/shop.csv", "index", bytes=16)
    Path("key").write_text("secret\n")
    command = ["fresh/bin/python", "-m", "lookalike", "serve", "index", "--port=0", "--writable", "--api-key-file=key"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=sys.stderr, text=True) as process:
        try:
            (address,) = re.findall(r"http://\S+", process.stdout.readline())
            with httpx.Client(
                base_url=address, headers={"Authorization": "Bearer secret"}, trust_env=False, timeout=60
            ) as client:
                assert client.put("/items/new", files={"file": QUERY}).status_code == 200
                assert first_hit(client)["id"] == "new"
                assert client.post("/identify", content=QUERY).json()["candidates"][0]["label"] == "coffee"
                assert client.delete("/items/new").headers["lookalike-erased"] == "true"
                assert {
                    client.get(path).status_code for path in ("/", "/docs", "/metrics", "/min-score", "/photos?cards=1")
                } == {200}
        finally:
            process.terminate()

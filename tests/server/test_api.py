import contextlib
import http.client
import io
import json
import os
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from PIL import Image
from support import crop, finish, save, start, write_photos

from lookalike import PhotoIndex, load, update_index
from lookalike.server import answers, limits


def as_bytes(picture, kind="PNG", **options):
    picture.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


QUERY = as_bytes(crop("coffee", 99))


def eventually(condition):
    """The limit is only against a hang: `benchmarks/serving.py` measures how long it takes."""
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def test_it_answers_as_the_command_does(server, lookalike):
    Path("query.png").write_bytes(QUERY)
    for asked, flags in [
        ("", []),
        ("k=3&crop=0,0,50,40", ["-k3", "--crop=0,0,50,40"]),
        ("where=sku=3&where=sku=40", ["--where=sku=3", "--where=sku=40"]),
        ("k=48&min_score=0.1&where=label=coffee", ["-k48", "--min-score=0.1", "--where=label=coffee"]),
        (
            "where=sku>=3&where=sku!=5&offset=1&group_by=note",
            ["--where=sku>=3", "--where=sku!=5", "--offset=1", "--group-by=note"],
        ),
        ("rerank=aqe", ["--rerank=aqe"]),
    ]:
        (expected,) = lookalike("search", "index", "query.png", "--json", *flags).json_lines()
        hits = server.client.post(f"/search?{asked}", content=QUERY).json()["hits"]
        assert hits == expected["hits"] != []
    assert (
        server.client.get("/health").json().items()
        > {"status": "ok", "photos": 48, "model": "default on test_resnet"}.items()
    )
    assert server.client.get("/labels").json() == dict.fromkeys(["astronaut", "chelsea", "coffee", server.markup], 12)
    assert server.client.get("/min-score").json()["min_score"] == PhotoIndex("index").suggest_min_score().min_score
    search = server.client.get("/openapi.json").json()["paths"]["/search"]["post"]
    assert {parameter["name"] for parameter in search["parameters"]} > {"k", "where", "min_score", "crop", "offset"}


def test_photos_are_served_by_id_alone_and_only_while_they_are_indexed(server):
    client = server.client
    (photo,) = client.get("/photos?where=sku=30").json()
    assert Image.open(io.BytesIO(client.get(f"/photos/{photo['id']}?size=48").content)).size == (48, 40)
    assert client.get(f"/photos/{photo['id']}/hits?k=1").json()["hits"][0]["id"] == photo["id"]
    assert client.get(f"/photos/{photo['picture']}").content == client.get(f"/photos/{photo['id']}").content
    for name in (photo["path"], "..%2Findex%2Findex.json", "30", "%00"):
        assert client.get(f"/photos/{name}").status_code == 404
    for body in (str(Path("photos", photo["name"]).resolve()), f"{server.address}/photos/{photo['id']}"):
        assert "not an image" in client.post("/search", content=body).json()["detail"]
    assert client.delete(f"/photos/{photo['id']}").status_code == 405
    PhotoIndex("index").remove(photo["name"])
    assert eventually(lambda: client.get(f"/photos/{photo['id']}").status_code == 404)


def test_a_bad_request_gets_a_4xx_with_the_cause(server, monkeypatch):
    monkeypatch.setattr(limits, "MOST_BODY_BYTES", 100_000)
    post = server.client.post
    for response, status, cause in [
        (post("/search"), 400, "it is empty"),
        (post("/search", content=QUERY[:900]), 400, "cut off"),
        (post("/search", content=as_bytes(Image.new("1", (9000, 9000)))), 400, "65 megapixels"),
        (post("/search", content=bytes(100_001)), 413, "0.1 MB"),
        (post("/search", content=iter([bytes(60_000)] * 2)), 413, "0.1 MB"),
        (post("/search", files=[("file", QUERY)] * 2), 400, "/search/batch"),
        (post("/search", content=b"--x", headers={"Content-Type": "multipart/form-data"}), 400, "boundary"),
        (post("/search", content=b"{"), 400, "not JSON"),
        (post("/search", json={"vector": [1, 2]}), 400, "47 floats"),
        (post("/search?fit=0", content=QUERY), 409, "is of the fit 0"),
        (post("/search?where=note<3", content=QUERY), 400, "holds text"),
        (server.client.delete("/items/coffee/00.jpg"), 405, "--writable"),
        (post("/search?k=0", content=QUERY), 422, "k: "),
        (post("/search?k=1001", content=QUERY), 422, "1000"),
        (post("/search?min_score=nan", content=QUERY), 422, "min_score"),
        (post("/search?sku=3", content=QUERY), 422, "where=sku=VALUE"),
        (post("/search?where=colour=red", content=QUERY), 400, "no column colour"),
        (post("/search?crop=1,2", content=QUERY), 400, "four numbers"),
        (post("/search?crop=500,500,600,600", content=QUERY), 400, "holds no pixel"),
        (post("/search", content=QUERY, headers={"Host": "shop.example"}), 400, "--allow-host shop.example"),
    ]:
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text


def test_a_large_body_is_refused_before_it_is_sent_and_also_while_it_is(server):
    for body in (None, bytes(40_000_000)):
        with contextlib.closing(http.client.HTTPConnection(server.address.removeprefix("http://"))) as connection:
            connection.request("POST", "/search", body, {"Content-Length": "40000000", "Connection": "close"})
            assert "25 MB" in connection.getresponse().read().decode()


def test_past_the_limit_of_waiting_requests_it_answers_503(server, monkeypatch):
    go_on, search = threading.Event(), answers.Answers.search
    monkeypatch.setattr(limits, "MOST_REQUESTS", 3)
    monkeypatch.setattr(answers.Answers, "search", lambda *arguments: go_on.wait(60) and search(*arguments))
    with ThreadPoolExecutor(5) as clients:
        sent = [clients.submit(server.client.post, "/search", content=QUERY) for _ in range(5)]
        assert eventually(lambda: sum(request.done() for request in sent) == 2)
        assert server.client.get("/health").status_code == 200
        go_on.set()
    assert sorted(request.result().status_code for request in sent) == [200, 200, 200, 503, 503]
    assert server.client.post("/search", content=QUERY).status_code == 200


def test_during_changes_every_answer_is_that_of_one_state_of_the_index(server):
    def now():
        return [(hit.name, hit.score) for hit in PhotoIndex("index").search(QUERY)]

    def ask():
        return [(hit["name"], hit["score"]) for hit in server.client.post("/search", content=QUERY).json()["hits"]]

    def keep_asking():
        return [ask() for _ in iter(done.is_set, True)]

    states, done = [now()], threading.Event()
    with ThreadPoolExecutor(4) as clients:
        answered = [clients.submit(keep_asking) for _ in range(4)]
        for change in (
            lambda: PhotoIndex("index").add(save(crop("coffee", 99), Path("photos/same.png"))),
            lambda: update_index(write_photos(Path("photos"), 2, first=20), "index"),
            lambda: update_index("photos", "index", bytes=8),
        ):
            change()
            states.append(now())
            if not eventually(lambda: ask() == states[-1]):
                break
        done.set()
    assert ask() == states[3]
    assert len(set(map(tuple, states))) == 4
    assert all(answer in states for client in answered for answer in client.result())


def test_it_goes_on_and_says_so_while_the_index_is_away(server):
    Path("index").rename("away")
    assert eventually(lambda: server.client.get("/health").json()["status"] == "stale")
    assert server.client.post("/search", content=QUERY).status_code == 200
    Path("away").rename("index")
    assert eventually(lambda: server.client.get("/health").json()["status"] == "ok")


@pytest.mark.usefixtures("tiny_default_backbone")
def test_the_command_listens_on_the_loopback_address_and_stops_cleanly(lookalike, photos):
    assert "no index" in lookalike.refuses("serve", "index", "--port=0")
    update_index(photos, "index")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in lookalike.refuses("serve", "index", "--port", taken.getsockname()[1])
    assert "--api-key-file" in lookalike.refuses("serve", "index", "--port=0", "--writable")
    process = start("-m", "lookalike", "serve", "index", "--port=0", cwd=".")
    try:
        (address,) = re.findall(r"48 photos at (http://127\.0\.0\.1:\d+)/", process.stdout.readline())
        assert len(httpx.post(f"{address}/search?k=4", content=QUERY, trust_env=False, timeout=60).json()["hits"]) == 4
        assert (
            json.loads(process.stdout.readline()).items() > {"method": "POST", "path": "/search", "status": 200}.items()
        )
    finally:
        os.kill(process.pid, signal.SIGTERM)
    assert "Traceback" not in finish(process, status=130)


def test_forms_vectors_and_batches_answer_as_a_plain_body_does(server):
    post, other = server.client.post, Path("photos/chelsea/01.jpg").read_bytes()
    expected = [post("/search?k=3&where=sku<30", content=body).json()["hits"] for body in (QUERY, other)]
    assert post("/search", files={"file": QUERY}, data={"k": 3, "where": "sku<30"}).json()["hits"] == expected[0]
    batch = post("/search/batch?k=3&where=sku<30", files=[("file", ("a", QUERY)), ("file", ("b", other))]).json()
    assert [(answer["query"], answer["hits"]) for answer in batch] == list(zip("ab", expected, strict=True))
    rows = load("index").encode([QUERY, other])
    batch = post("/search/batch", json={"vectors": rows.tolist(), "k": 3, "where": {"sku": {"lt": 30}}}).json()
    assert [[hit["id"] for hit in each["hits"]] for each in batch] == [[hit["id"] for hit in hits] for hits in expected]
    assert "notes" not in batch[0]
    assert "which fit" in post("/search", json={"vector": rows[0].round(3).tolist()}).json()["notes"][0]


def test_a_large_jpeg_takes_a_box_unless_it_must_be_held_whole(server, monkeypatch):
    monkeypatch.setattr(limits, "MOST_PIXELS", 200_000)
    canvas = crop("astronaut", 0, (1200, 800))
    canvas.paste(Image.open("photos/coffee/03.jpg").resize((600, 400)), (600, 400))
    for box in ("crop=600,400,1200,800", "part=.5,.5,1,1"):
        assert (
            server.client.post(f"/search?{box}", content=as_bytes(canvas, "JPEG")).json()["hits"][0]["id"]
            == "coffee/03.jpg"
        )
    assert "megapixels" in server.client.post("/search", content=as_bytes(canvas, "JPEG", progressive=True)).text


def test_a_connection_that_sends_no_request_is_closed(server, monkeypatch):
    monkeypatch.setattr(limits, "SECONDS_FOR_A_REQUEST_TO_START", 0.1)
    for sent in (b"", b"GET /health HTTP/1.1\r\nHost: "):
        with socket.create_connection(("127.0.0.1", int(server.address.rpartition(":")[2])), timeout=60) as connection:
            connection.sendall(sent)
            assert connection.recv(1) == b""

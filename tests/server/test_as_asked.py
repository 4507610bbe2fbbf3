"""The server does what was asked, or answers 4xx."""

import base64
import io
from pathlib import Path

import pytest
from PIL import Image

from lookalike import PhotoIndex

PHOTO = Path("photos/coffee/00.jpg")


def test_nothing_is_dropped_or_misread_in_silence(serve):
    client, picture = serve(is_writable=True, is_open=True).client, PHOTO.read_bytes()
    upload = {"picture": base64.b64encode(picture).decode()}
    Image.new("1", (3_000_000, 1)).save(thin := io.BytesIO(), "PNG")
    before = client.get("/health").json()["revision"]
    for method, address, body in [
        ("POST", "/items", {"json": {"put": {"x": upload}, "delete": ["x"]}}),
        ("PUT", "/items/M%FCller", {"content": picture}),
        ("PUT", "/items/x?field=price=1", {"json": upload | {"fields": {"price": 2}}}),
        ("PUT", "/items/x?colour=red", {"content": picture}),
        ("PATCH", "/items/coffee/00.jpg", {"content": b'{"fields": {"note": "\\ud800"}}'}),
        ("PATCH", "/items/coffee/00.jpg", {"json": {"fields": {"note": "x" * 100_000}}}),
        ("PATCH", "/items/coffee/00.jpg?label=x", {"json": {}}),
        ("DELETE", "/items", {}),
        ("POST", "/search?k=1&k=2", {"content": picture}),
        ("POST", "/search", {"content": thin.getvalue()}),
        ("POST", "/search", {"json": {"vector": ["x"] * 400_000}}),
        ("GET", "/labels?where=sku=1", {}),
    ]:
        assert 400 <= client.request(method, address, **body).status_code < 500, address
    assert client.get("/health").json()["revision"] == before

    assert client.put("/items/x?field=price=1", json=upload | {"label": "cup"}).json()["fields"] == {"price": "1"}
    assert client.patch("/items/x", json={"label": None}).json()["label"] is None
    assert "path" not in client.get("/items/x").json()


def test_a_read_key_only_searches_and_a_filter_removes(serve):
    client, reader = (
        serve(keys=["owner"], read_keys=["guest"], is_writable=True).client,
        {"Authorization": "Bearer guest"},
    )
    assert client.post("/search", content=PHOTO.read_bytes(), headers=reader).status_code == 200
    assert client.delete("/items?where=label=coffee", headers=reader).status_code == 403
    assert client.delete("/items?where=label=coffee").json() == {"removed": 12, "erased": True, "note": ""}
    assert "coffee" not in client.get("/labels").json()


def test_identify_answers_each_box_as_python_does_and_counts_the_unknowns(server):
    boxes, index = [(0, 0, 96, 80), (0, 0, 9, 9)], PhotoIndex("index")
    crops = [("crop", ",".join(map(str, box))) for box in boxes]
    answers = server.client.post("/identify", params=crops, content=PHOTO.read_bytes()).json()
    expected = [index.identify(PHOTO, box=box) for box in boxes]
    assert [(each["label"], each["confidence"]) for each in answers] == [
        (each.label, pytest.approx(each.confidence)) for each in expected
    ]
    share = sum(each.label is None for each in expected) / 2
    assert f"lookalike_unknown_share {share}" in server.client.get("/metrics").text
    assert len(server.client.post("/search", params=crops, content=PHOTO.read_bytes()).json()) == 2

"""The page and the contact sheet, in Chromium."""

import os
import shutil
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support import crop, save

from lookalike import PhotoIndex

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
expect.set_options(timeout=60_000)

SEND_FILE = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], `${kind}.jpg`));
    const options = {bubbles: true, dataTransfer: data, clipboardData: data};
    document.body.dispatchEvent(kind === "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options));
}"""


@pytest.fixture
def page(server):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER, chromium_sandbox=False).new_page()
        errors, asked = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(server.address)
        expect(page.locator(".card")).to_have_count(12)
        expect(page.locator("#suggestion")).to_contain_text("have a match")
        yield page
        assert errors == []
        assert all(url.startswith((server.address, "blob:", "data:", "file:")) for url in asked)


def expect_hits(page, query, **options):
    names = [os.path.basename(hit.name) for hit in PhotoIndex("index").search(query, 24, **options)]
    expect(page.locator(".card .name")).to_have_text(names)


def test_every_way_to_give_a_query_and_to_narrow_it(page, server):
    page.fill("#least", "")
    for kind, name in [("drop", "coffee/01.jpg"), ("paste", "chelsea/02.jpg")]:
        page.evaluate(SEND_FILE, [kind, list(Path("photos", name).read_bytes())])
        expect_hits(page, Path("photos", name))
    page.locator(".card").nth(3).click()
    expect_hits(page, PhotoIndex("index").search("photos/chelsea/02.jpg")[3].path)

    canvas = crop("astronaut", 0, (200, 100))
    canvas.paste(Image.open("photos/rocket/03.jpg").resize((100, 100)), (100, 0))
    with page.expect_file_chooser() as chooser:
        page.click("#choose")
    chooser.value.set_files(query := save(canvas, Path("two.png")))
    expect_hits(page, query)
    area = page.locator("#stage").bounding_box()
    page.mouse.move(area["x"] + area["width"] * 0.502, area["y"] + 1)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] + 9, area["y"] + area["height"] + 9, steps=3)
    page.mouse.up()
    expect_hits(page, query, box=(100, 0, 200, 100))
    page.click("#whole")
    page.select_option("#label", server.markup)
    expect_hits(page, query, where={"label": server.markup})
    expect(page.locator(".card .label").first).to_have_text(server.markup)
    assert (page.title(), page.locator("img[src=x]").count()) == ("Lookalike", 0)


def test_the_keyboard_alone_at_a_phones_width_and_each_state(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.fill("#least", "")
    page.keyboard.press("Tab")
    name = page.locator(".card:focus .name").get_attribute("title")
    page.keyboard.press("Enter")
    expect_hits(page, Path("photos", name))
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#stage:visible").focus()
    with page.expect_request(lambda request: "crop=24%2C20%2C77%2C60" in request.url):
        for key in ("ArrowRight", "Shift+ArrowRight", "Enter"):
            page.keyboard.press(key)

    page.fill("#least", "2")
    expect(page.locator("#heading")).to_have_text("No match")
    expect(page.locator(".card")).to_have_count(0)
    page.get_by_text("Show the closest anyway").press("Enter")
    expect(page.locator(".card.weak")).to_have_count(24)

    held = []
    page.route("**/search?*", lambda route: held.append(route))
    with page.expect_request("**/search?*"):
        page.evaluate(SEND_FILE, ["drop", list(b"no picture")])
    expect(page.locator("#heading")).to_have_text("Searching…")
    while not held:
        page.wait_for_timeout(20)
    held[0].continue_()
    expect(page.get_by_role("alert")).to_contain_text("This file cannot be read: it is not an image")
    page.route("**/photos?*", lambda route: route.abort())
    page.click("#shuffle")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_the_contact_sheet_has_large_pictures_that_fill_the_page_and_names_that_stay_text(page, server, lookalike):
    lookalike("search", "index", f"photos/rocket/{server.markup}.jpg", "--html", "hits.html")
    page.goto(Path("hits.html").resolve().as_uri())
    boxes = [picture.bounding_box() for picture in page.locator("img").all()]
    assert (len(boxes), page.title()) == (11, "Search results · Lookalike")
    assert min(box["width"] for box in boxes) >= 180
    assert max(box["x"] + box["width"] for box in boxes) > 0.95 * page.viewport_size["width"]
    expect(page.locator(".card .label").nth(1)).to_have_text(server.markup)

"""The page and the contact sheet, in Chromium."""

import os
import shutil
from pathlib import Path

import pytest
from index.test_text import publish
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support import crop, photograph, save

from lookalike import PhotoIndex, create_backbone, update_index

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
expect.set_options(timeout=30_000)

SEND_FILE = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], `${kind}.jpg`));
    const options = {bubbles: true, dataTransfer: data, clipboardData: data};
    document.body.dispatchEvent(kind === "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options));
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, chromium_sandbox=False)


@pytest.fixture
def tab(browser):
    page, errors, asked = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: asked.append(request.url))
    yield page
    page.close()
    assert errors == []
    assert all(url.startswith(("http://127.0.0.1:", "blob:", "data:", "file:")) for url in asked)


@pytest.fixture
def page(tab, server):
    tab.goto(server.address)
    expect(tab.locator(".card")).to_have_count(12)
    return tab


def expect_hits(page, query, **options):
    names = [os.path.basename(hit.name) for hit in PhotoIndex("index").search(query, 24, **options)]
    expect(page.locator(".card .name")).to_have_text(names)


def test_every_way_to_give_a_query_and_to_narrow_it(page, server):
    for kind, name in [("drop", "coffee/01.jpg"), ("paste", "chelsea/02.jpg")]:
        page.evaluate(SEND_FILE, [kind, list(Path("photos", name).read_bytes())])
        expect_hits(page, Path("photos", name))
    page.locator(".card").nth(3).click()
    expect(page.locator(".card .name").first).to_have_text(
        PhotoIndex("index").search("photos/chelsea/02.jpg")[3].path.name
    )
    page.go_back()
    expect_hits(page, Path("photos/chelsea/02.jpg"))

    canvas = crop("astronaut", 0, (200, 100))
    canvas.paste(Image.open("photos/rocket/03.jpg").resize((100, 100)), (100, 0))
    with page.expect_file_chooser() as chooser:
        page.click("#choose")
    chooser.value.set_files(query := save(canvas, Path("two.png")))
    expect_hits(page, query)
    area = page.locator("#stage").bounding_box()
    page.mouse.move(area["x"] + area["width"] * 0.502, area["y"] + 0.5)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] + 9, area["y"] + area["height"] + 9, steps=3)
    page.mouse.up()
    expect_hits(page, query, box=(100, 0, 200, 100))
    page.click("#whole")
    page.select_option("#label", server.markup)
    expect_hits(page, query, where={"label": server.markup})
    expect(page.locator(".card .label").first).to_have_text(server.markup)
    page.select_option("#label", "")
    page.select_option("#operator", "<")
    page.fill("#value", "30")
    page.keyboard.press("Enter")
    expect_hits(page, query, where={"sku": {"lt": 30}})
    page.select_option("#group", "note")
    expect_hits(page, query, where={"sku": {"lt": 30}}, group_by="note")
    page.fill("#least", "2")
    expect(page.get_by_role("alert")).to_contain_text("A filter is on: only photos with sku<30")
    assert (page.title(), page.locator("img[src=x]").count()) == ("Lookalike", 0)


def test_the_keyboard_alone_at_a_phones_width_and_each_state(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.reload()
    page.locator(".card").first.focus()
    name = page.locator(".card:focus .name").get_attribute("title")
    page.keyboard.press("Enter")
    expect(page.locator(".card .name").first).to_have_attribute("title", name)
    expect(page.locator(".card")).to_have_count(24)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate(
        "[...document.querySelectorAll('.caption *')].every((part) => part.scrollWidth <= part.clientWidth)"
    )
    page.locator("#stage:visible").focus()
    with page.expect_request(lambda request: "part=0.25%2C0.25%2C0.8%2C0.75" in request.url):
        for key in ("ArrowRight", "Shift+ArrowRight", "Enter"):
            page.keyboard.press(key)

    expect(page.locator("#answer")).to_be_in_viewport(ratio=1)
    expect(page.locator(".card").first).to_be_in_viewport()
    page.get_by_text("Filters and options").press("Enter")
    page.fill("#least", "2")
    expect(page.locator("#heading")).to_have_text("No match")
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


def test_the_answer_stands_above_the_hits_and_a_reload_says_what_it_forgets(page, server):
    for query in (
        Path("photos/rocket/03.jpg"),
        Path("photos/coffee/03.jpg"),
        save(photograph("page"), Path("page.png")),
    ):
        answer = PhotoIndex("index").identify(query)
        page.set_input_files("#file", query)
        expect_hits(page, query)
        expect(page.locator("#answer-label")).to_have_text(answer.label or "Unknown")
        expect(page.locator("#answer")).to_contain_text(f"{min(round(100 * answer.confidence), 99)}%")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("Choose page.png again")
    page.select_option("#column", "note")
    page.focus("#value")
    expect(page.locator("#values option")).to_have_count(4)


def test_more_hits_outlast_a_failure_an_addition_a_double_click_and_back(page, server):
    page.set_input_files("#file", query := Path("photos/coffee/03.jpg"))
    expect_hits(page, query)
    page.route("**/search?*", lambda route: route.abort())
    page.click("#more")
    expect(page.locator("#more")).to_contain_text("does not answer")
    expect(page.locator(".card")).to_have_count(24)
    page.unroute("**/search?*")
    PhotoIndex("index").add(query, id="twin")
    server.watcher.look()
    page.click("#more")
    expect(page.locator(".card")).to_have_count(47)

    (card := page.locator(".card").nth(40)).scroll_into_view_if_needed()
    name, place = card.locator(".name").get_attribute("title"), page.evaluate("scrollY")
    card.dblclick(delay=150)
    expect(page.locator("#query-name")).to_have_attribute("title", name)
    page.go_back()
    expect(page.locator(".card")).to_have_count(48)
    page.wait_for_function("(place) => Math.abs(scrollY - place) < 50", arg=place)


def test_the_contact_sheet_has_large_pictures_that_fill_the_page_and_names_that_stay_text(page, server, lookalike):
    lookalike("search", "index", f"photos/rocket/{server.markup}.jpg", "--html", "hits.html")
    page.goto(Path("hits.html").resolve().as_uri())
    boxes = [picture.bounding_box() for picture in page.locator("img").all()]
    assert (len(boxes), page.title()) == (11, "Search results · Lookalike")
    assert min(box["width"] for box in boxes) >= 180
    assert max(box["x"] + box["width"] for box in boxes) > 0.95 * page.viewport_size["width"]
    expect(page.locator(".card .label").nth(1)).to_have_text(server.markup)


def test_any_format_gets_an_upright_preview_and_what_is_no_photo_is_not_sent(page, server):
    (exif := Image.Exif())[0x0112] = 6
    for name in ("turned.webp", "turned.tif"):
        page.set_input_files("#file", save(crop("coffee", 5, (200, 100)), Path(name), exif=exif))
        expect(page.locator("#query-name")).to_have_text(name)
        expect(page.locator("#stage")).to_be_visible()
        assert page.locator("#preview").evaluate("(image) => [image.naturalWidth, image.naturalHeight]") == [100, 200]
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    sent = []
    page.on("request", lambda request: sent.append(request.method))
    with open("huge.jpg", "wb") as file:
        file.truncate(10**9)
    page.set_input_files("#file", "huge.jpg")
    expect(page.get_by_role("alert")).to_contain_text("over the limit of 25 MB")
    dragged = {"x": 50, "y": 50, "data": {"items": [], "files": [os.path.abspath("photos")], "dragOperationsMask": 1}}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, **dragged})
    expect(page.get_by_role("alert")).to_contain_text("photos is a folder")
    assert "POST" not in sent


def test_with_a_key_it_signs_in_keeps_up_with_changes_and_asks_again_for_what_failed(tab, serve):
    server = serve(keys=["secret"], is_writable=True)
    tab.route("**/labels", lambda route: route.abort())
    tab.goto(server.address)
    for key, said in [("wrong", "needs its API key"), ("secret", "That key is wrong")]:
        expect(tab.get_by_role("alert")).to_contain_text(said)
        expect(tab.locator("#key")).to_be_focused()
        tab.keyboard.type(key)
        tab.keyboard.press("Enter")
    expect(tab.locator(".card img[src^='blob:']")).to_have_count(12)
    tab.unroute("**/labels")
    server.client.put("/items/new?label=fresh", content=Path("photos/coffee/00.jpg").read_bytes())
    tab.click("#shuffle")
    expect(tab.locator("#size")).to_have_text("49 photos")
    expect(tab.locator("#label")).to_contain_text("fresh (1)")
    tab.goto(f"{server.address}/docs")
    expect(tab.get_by_text("PATCH /items/{id}")).to_be_visible()


def test_words_and_the_region_of_a_verified_hit(tab, serve, tmp_path, monkeypatch):
    monkeypatch.setattr("lookalike.index.encoding.fitting.create_backbone", create_backbone)
    publish("siglip", tmp_path / "model")
    whole = photograph("camera").convert("RGB")
    save(whole, Path("photos/camera.jpg"))
    update_index("photos", "words", backbone=str(tmp_path / "model"))
    tab.goto(serve("words").address)
    tab.fill("#text", "a rocket")
    tab.press("#text", "Enter")
    names = [hit.path.name for hit in PhotoIndex("words").search_text("a rocket", 24)]
    expect(tab.locator(".card .name")).to_have_text(names)

    tab.set_input_files("#file", save(whole.crop((20, 20, 500, 500)), tmp_path / "part.png"))
    tab.check("#verify")
    expect(tab.locator(".card .name").first).to_have_text("camera.jpg")
    expect(tab.locator(".card").first.locator(".region")).to_be_visible()

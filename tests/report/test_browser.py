"""The page as its reader meets it: copied away from its folder, in a real browser."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from graphs import normal, saved, segmenter
from pages import page_for, result_of
from PIL import Image
from planted import Plant, PlantedRunner, investigate

pytestmark = pytest.mark.browser

# Class 2, which the blob takes, and "added" in the picture of the disagreement.
ORANGE = (230, 159, 0)


def pixels_of(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"), int)


def orange_in(element):
    return int((np.abs(pixels_of(element) - ORANGE) < 3).all(-1).sum())


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    home = tmp_path_factory.mktemp("fault")
    samples = [{"x": normal(1, 3, 16, 16, seed=seed)} for seed in (0, 1)]
    return investigate(saved(segmenter(), home), samples, PlantedRunner(Plant("Softsign")), home / "out", fix=True)


@pytest.fixture(scope="module")
def alone(result, tmp_path_factory):
    """The address of the result's page, in a folder that holds nothing else."""
    page = page_for(result, result.folder / "page.html")
    return shutil.copy(page, tmp_path_factory.mktemp("ticket") / "attached.html").as_uri()


@pytest.fixture(scope="module")
def blob(tmp_path_factory):
    """The address of a page for a mask of 1024 x 2048 with a wrong blob of 7 x 7, and a healthy second backend."""
    right = np.zeros((1, 1024, 2048), np.int64)
    right[0, :200] = 1
    wrong = right.copy()
    wrong[0, 600:607, 1500:1507] = 2
    result = result_of(np.zeros((1, 3, 1024, 2048), np.float32), right, wrong, {"healthy": right})
    return page_for(result, tmp_path_factory.mktemp("blob") / "page.html").as_uri()


def test_the_first_screen_crops_to_a_small_blob(blob, page):
    page.goto(blob)
    crop = page.locator(".crop").first
    right, _, disagreement = crop.locator(".frame").all()
    assert "rows 579 to 626, columns 1479 to 1526" in crop.inner_text() and disagreement.bounding_box()["y"] < 600
    assert orange_in(disagreement) == pytest.approx((disagreement.bounding_box()["width"] * 7 / 48) ** 2, rel=0.1)
    assert orange_in(right) == 0


def test_the_viewer_zooms_wipes_and_moves(blob, page):
    page.goto(blob)
    page.fill("[name=opacity]", "1")
    large = page.locator(".large .frame")
    assert 0 < orange_in(large) < 30
    page.click("button:text('Region 1')")
    page.fill("[name=wipe]", "0")
    box, whole = large.bounding_box(), orange_in(large)
    assert whole == pytest.approx((box["height"] * 7 / 48) ** 2, rel=0.1)

    def drag(start, end):
        box = large.bounding_box()
        page.mouse.move(box["x"] + start * box["width"], box["y"] + 20)
        page.mouse.down()
        page.mouse.move(box["x"] + end * box["width"], box["y"] + 20)
        page.mouse.up()

    drag(0.002, 0.8)
    assert orange_in(large) == 0
    drag(0.5, 0.9)
    assert orange_in(large) == pytest.approx(whole, rel=0.05)
    page.click("button:text('Whole')")
    page.fill("[name=wipe]", "0")
    large.dblclick(position={"x": box["width"] * 1503 / 2048, "y": box["height"] * 603 / 1024})
    page.fill("[name=zoom]", "5")
    assert orange_in(large) > whole


def test_the_list_of_backends_changes_all_three_pictures(blob, page):
    page.goto(blob)
    page.click("button:text('Region 1')")
    frames = page.locator(".viewer .frame").all()
    before = [pixels_of(frame) for frame in frames]
    page.select_option("[name=backend]", "healthy")
    assert [np.array_equal(pixels_of(frame), old) for frame, old in zip(frames, before, strict=True)] == [False] * 3


def test_a_portrait_picture_keeps_its_proportions(page, tmp_path):
    right = normal(1, 2, 96, 24)
    page.goto(page_for(result_of(normal(1, 3, 96, 24), right, -right), tmp_path / "page.html").as_uri())
    boxes = [frame.bounding_box() for frame in page.locator(".frame").all()]
    assert [box["height"] / box["width"] for box in boxes] == pytest.approx([4] * 6, rel=0.01)


def test_a_page_alone_gives_its_ticket_and_reproducer_and_has_no_dead_link(result, alone, page):
    page.goto(alone)
    for name in ("ticket.md", "repro.zip"):
        with page.expect_download() as download:
            page.click(f"nav button:text('Save {name}')")
        assert download.value.suggested_filename == name
        assert download.value.path().read_bytes() == (result.folder / name).read_bytes()
    addresses = page.locator("a").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert all(address.startswith(("#", "data:", "https://")) for address in addresses)
    page.click("nav a:text('For the ticket')")
    assert 0 <= page.locator("pre.ticket").bounding_box()["y"] < page.viewport_size["height"]


def test_another_runs_reproducer_stays_out_of_the_page(result, tmp_path):
    other = replace(result, reproducer=replace(result.reproducer, ticket="Another fault."))
    assert "application/zip" not in page_for(other, tmp_path / "page.html").read_text(encoding="utf-8")


def test_folded_sections_print_and_the_paper_is_light(alone, page):
    page.emulate_media(color_scheme="dark")
    page.goto(alone)
    page.evaluate("document.querySelector('.trtlab').innerHTML += '<details><summary>More</summary><p>Folded</p>'")
    is_shown = "element => element.checkVisibility()"
    assert not page.get_by_text("Folded").evaluate(is_shown)
    page.emulate_media(media="print")
    assert page.get_by_text("Folded").evaluate(is_shown) and not page.is_visible("[name=wipe]")
    assert pixels_of(page.locator("table").first).mean() > 220


def test_the_dark_theme_leaves_nothing_white(alone, page):
    page.emulate_media(color_scheme="dark")
    page.goto(alone)
    for selector in (".card", "nav", "h2", "table", "img.plot", "pre.ticket"):
        shown = pixels_of(page.locator(selector).first).mean(-1)
        assert np.median(shown) < 60 and shown.max() > 150, selector


def test_at_400_pixels_plots_are_drawn_for_that_width_and_nothing_overflows(alone, page):
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(alone)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    # Letters of 9 points in a plot of 3.7 inches at 160 dots an inch.
    heights = page.locator("img.plot").evaluate_all("plots => plots.map(p => 20 * p.width / p.naturalWidth)")
    assert len(heights) == 2 and min(heights) > 12

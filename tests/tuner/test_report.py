"""The report, in a real browser."""

import shutil

import pytest

MARKUP = "</pre><img src=x onerror=document.title=1>"


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        yield browser.new_page(viewport={"width": 390, "height": 800})
        browser.close()


def test_the_page_stands_alone_fits_a_phone_and_keeps_names_as_text(tuner, page):
    source = (
        tuner.script("in_place")
        .read_text()
        .replace("BLOCK: tl.constexpr", f"BLOCK: tl.constexpr, TAG: tl.constexpr = {MARKUP!r}")
    )
    (tuner.folder / "script.py").write_text(source)
    rows = (
        f"{block},{MARKUP},{outcome}" for block, outcome in ((32, "ok,90"), (512, "ok,30"), (1024, "crash,"))
    )
    (tuner.folder / "t.csv").write_text("\n".join(["BLOCK,TAG,status,time_us", *rows]))
    tuner.kernels("script.py", "--replay", "t.csv", "--report", "out.html")
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(url := (tuner.folder / "out.html").as_uri())

    assert "3.00x" in page.inner_text("#summary")
    assert MARKUP in page.inner_text("pre.config")
    assert "BLOCK=32" in page.inner_text(".choices")
    assert "tuner show" in page.inner_text("#next")
    line_counts = page.eval_on_selector_all(
        "#summary a, .whole", "all => all.map(e => e.getClientRects().length)"
    )
    assert set(line_counts) == {1}
    assert "crash" in page.inner_text(".failures")
    assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth > 0)") == [True] * 4
    assert [url for url in fetched if not url.startswith("data:")] == [url]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.click("summary")
    assert "90.00 us" in page.inner_text("details")


def test_a_prediction_says_so(tuner, page):
    tuner.kernels(tuner.script("in_place"), "--space", "BLOCK=1024", "--report", "out.html")
    page.goto((tuner.folder / "out.html").as_uri())
    assert "All times are predicted" in page.inner_text("body")
    assert page.locator("img").count() == 2


def test_many_shapes_are_plotted_with_their_rule_and_the_run_is_recorded(interpreted, page):
    space = ("--space", "num_warps=4", "--space", "num_stages=3", "--space", "BLOCK=32,128")
    arguments = (*space, "--report", "out.html", "--", "seeded", 256, 8192, 8192)
    interpreted.kernels(interpreted.script("families"), *arguments)
    page.goto((interpreted.folder / "out.html").as_uri())
    assert page.inner_text(".family h2") == "masked, as n varies"
    assert page.locator(".family img").count() == 1
    assert "<= n <= 32768\tBLOCK=128" in page.inner_text(".family table")
    assert f"{(8.04 + 2 * 132.04) / (8.04 + 2 * 42.04):.2f}x" in page.inner_text("#total")
    assert "--report out.html -- seeded 256" in page.inner_text("#about")
    assert "Triton\t3." in page.inner_text("#about")


def test_a_program_that_loops_gets_its_gain_and_its_profile(interpreted, page):
    interpreted.kernels(interpreted.script("looping"), "--space", "BLOCK=32,128", "--report", "out.html")
    page.goto((interpreted.folder / "out.html").as_uri())
    assert page.inner_text("#program").startswith("The whole program: 1.4")
    assert "100% in kernels that can be tuned" in page.inner_text("#program")

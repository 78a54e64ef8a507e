import os
import shutil
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import pytest

import retrodict as rd
from known_answers import add_noise, fit, noisy_parameter


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sections, self.links, self.text = set(), [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        self.sections += [value for name, value in attributes if name == "id"]

    def handle_data(self, data):
        self.text += data


def test_the_page_has_its_parts_in_order_and_all_that_repeats_the_run(awkward, awkward_page):
    page = Page(awkward_page)
    assert page.sections == ["verdict", "posterior", "fit", "convergence", "failures", "settings"]
    for finding in awkward.verdict.findings:
        assert finding.message in page.text
    for words in (
        "seed 1",
        "max_generations=4",
        "LogUniform(low=0.001, high=1000)",
        "numpy",
        rd.__version__,
    ):
        assert words in page.text
    assert all(link.startswith("data:") for link in page.links)


def test_the_user_s_text_stays_text(awkward_page):
    page = Page(awkward_page)
    assert not page.tags & {"script", "u", "i", "em"}
    for words in ("<u>Odd</u> & co", "<script>alert(1)", "<img src=x", "<i>level", "shape = <b>"):
        assert words in page.text


@pytest.mark.parametrize(
    ("calls", "words"), [(5, "no posterior yet"), (400, "last complete stage")]
)
def test_an_unfinished_run_has_a_page(calls, words):
    left = iter(range(calls))

    def simulate(params, rng):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return add_noise(params, rng)

    with pytest.raises(KeyboardInterrupt):
        fit(noisy_parameter(simulate), rd.SMC(50), budget=5000, out="run")
    text = Page(rd.report(rd.load("run"), "report.html")).text
    assert "has not finished" in text
    assert words in text
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("method", "words"),
    [(rd.Rejection(), "other tolerances"), (rd.SyntheticLikelihood(), "against a normal")],
)
def test_a_method_gets_the_plots_that_suit_it_without_the_user_s_code(method, words):
    prior = {"theta": rd.Uniform(0, 10), "twice": rd.Derived(rd.batched(lambda p: 2 * p["theta"]))}
    fit(noisy_parameter(rd.batched(add_noise), prior=prior), method, budget=8000, out="run")
    assert words in Page(rd.report(rd.load("run"), "pages/report.html")).text


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if path is None:
        leave = pytest.fail if os.environ.get("RETRODICT_REQUIRE_BROWSER") else pytest.skip
        leave("this test needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=path, args=offline)


def faults_of(browser, path, width):
    page, faults = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("console", lambda message: faults.append(f"console: {message.text}"))
    page.on("pageerror", lambda error: faults.append(f"error: {error}"))
    page.on("request", lambda request: faults.append(f"request: {request.url[:200]}"))
    page.goto(path.as_uri(), timeout=120_000)
    faults += ["broken image"] * page.evaluate(
        "[...document.images].filter(i => !i.naturalWidth).length"
    )
    faults += ["too wide"] * (page.evaluate("document.documentElement.scrollWidth") > width)
    page.close()
    return [
        f for f in faults if not f.startswith(("request: data:", f"request: {path.as_uri()[:200]}"))
    ]


def test_the_page_opens_with_no_error_or_request_on_a_desktop_and_a_phone(
    browser, awkward_page, tmp_path
):
    for width in (1280, 360):
        assert faults_of(browser, awkward_page, width) == []
    control = tmp_path / "control.html"
    control.write_text('<img src="missing.png"><hr style="width: 900px"><script>oops</script>')
    kinds = {fault.partition(":")[0] for fault in faults_of(browser, control, 360)}
    assert kinds == {"console", "error", "request", "broken image", "too wide"}

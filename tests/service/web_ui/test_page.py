"""The web UI in a real browser. Requires Playwright, and Chromium on the PATH."""

import json
import re
import shutil
import signal
import subprocess
import sys
from uuid import uuid4

import pytest

import bayeswatch as bw
from bayeswatch import limits

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")

# The first query may have to compile its kernels, on a busy machine.
TIMEOUT_MS = 240_000
ASIA = bw.example("asia")
MARKUP = ["<script>", "<img src=x onerror=alert(1)>", "__proto__", 'a "b" & c/d#e']
DROP_FILE_SCRIPT = """(target, [name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def tab():
    """One browser tab for all tests, since opening one takes longer than most tests do."""
    expect.set_options(timeout=TIMEOUT_MS)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), timeout=TIMEOUT_MS)
        browser_page = browser.new_page(viewport={"width": 1280, "height": 800}, reduced_motion="reduce")
        browser_page.set_default_timeout(TIMEOUT_MS)
        yield browser_page


@pytest.fixture(scope="module")
def server():
    with bw.Server(port=None, http_port=0, warm=False) as server:
        yield server


@pytest.fixture
def page(tab):
    """The tab. Fails on a script error, a dialog, a Content-Security-Policy violation, or a request to another host."""
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "dialog": lambda dialog: errors.append(dialog.message) or dialog.dismiss(),
        "console": lambda message: (
            message.type != "error" or "Failed to load" in message.text or errors.append(message.text)
        ),
        "request": lambda request: request.url.startswith(("http://127.0.0.1:", "data:")) or errors.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    tab.unroute_all(behavior="ignoreErrors")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not errors


@pytest.fixture
def open_network(page, server):
    def load_page(net):
        # A new query string forces a reload.
        page.goto(f"{server.url}/?{uuid4()}#network={server.add(net)}")
        wait_until_idle(page)

    return load_page


def wait_until_idle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def locate_card(page, title):
    return page.locator(f".card[aria-label={json.dumps(title)}]")


def locate_state(page, title, name):
    return locate_card(page, title).locator(".belief").get_by_title(name, exact=True)


def assert_bars(page, net, evidence):
    wait_until_idle(page)
    actual = page.locator(".card").evaluate_all(
        "all => all.map(c => [c.dataset.name, [...c.querySelectorAll('.fill')].map(f => parseFloat(f.style.width))])"
    )
    expected = bw.query(net, None, evidence)
    assert actual
    for name, widths in actual:
        assert widths == pytest.approx([100 * p for p in expected[name].values()], abs=0.006), name


def test_a_click_observes_a_state_and_updates_all_bars(page, open_network):
    open_network(ASIA)
    expect(locate_state(page, "dysp", "yes")).to_contain_text("43.6%")
    locate_state(page, "smoke", "yes").click()
    locate_state(page, "xray", "yes").click()
    expect(locate_state(page, "lung", "yes")).to_contain_text("64.6%")
    assert_bars(page, ASIA, {"smoke": "yes", "xray": "yes"})
    assert locate_state(page, "lung", "yes").locator(".prior").evaluate("line => line.style.width") == "5.5%"
    locate_state(page, "smoke", "yes").click()
    assert_bars(page, ASIA, {"xray": "yes"})
    page.get_by_role("button", name="Clear all").click()
    assert_bars(page, ASIA, {})


def test_a_stale_response_never_replaces_a_newer_one(page, open_network):
    open_network(ASIA)
    delayed_routes = []
    page.route("**/view/beliefs", lambda route: route.continue_() if delayed_routes else delayed_routes.append(route))
    locate_state(page, "smoke", "yes").click()
    for _ in range(TIMEOUT_MS // 10):
        if delayed_routes:
            break
        page.wait_for_timeout(10)
    expect(page.locator("#canvas")).to_have_css("opacity", "0.5")
    locate_state(page, "xray", "yes").click()
    expect(locate_state(page, "lung", "yes")).to_contain_text("64.6%")
    expect(page.locator("#canvas")).to_have_css("opacity", "1")
    delayed_routes[0].continue_()
    assert_bars(page, ASIA, {"smoke": "yes", "xray": "yes"})


def test_impossible_evidence_is_reported_and_rolled_back(page, open_network):
    open_network(ASIA)
    locate_state(page, "lung", "yes").click()
    wait_until_idle(page)
    locate_state(page, "either", "no").click()
    expect(page.get_by_role("alert")).to_contain_text("either=no")
    expect(page.locator(".card.conflict")).to_have_count(2)
    assert_bars(page, ASIA, {"lung": "yes"})
    locate_state(page, "smoke", "no").click()
    assert_bars(page, ASIA, {"lung": "yes", "smoke": "no"})
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_target_has_ranked_causes_and_a_variable_its_rule_and_table(page, open_network):
    open_network(ASIA)
    page.get_by_label("Target", exact=True).select_option("dysp")
    locate_state(page, "smoke", "yes").click()
    causes = bw.explain(ASIA, ["dysp"], {"smoke": "yes"}).causes("dysp")
    expect(page.locator(".cause")).to_have_text([cause.sentence for cause in causes])
    page.get_by_label("raise it").check()
    expect(page.locator(".cause").first).to_contain_text("would rise")
    locate_card(page, "lung").get_by_role("button", name="lung").click()
    expect(page.locator("#rule")).to_have_text(bw.describe(ASIA, "lung"))
    expect(page.locator("#table td")).to_have_text(["yes", "10%", "90%", "no", "1%", "99%"])


def test_names_are_not_parsed_as_markup(page, open_network):
    rules = {name: bw.table(MARKUP[1:3], [MARKUP[0]], [[0.9, 0.1], [0.2, 0.8]]) for name in MARKUP[1:]}
    net = bw.build({MARKUP[0]: bw.prior({"</b>": 0.3, "1": 0.7}), **rules})
    open_network(net)
    for name in MARKUP[2:]:
        locate_state(page, name, MARKUP[1]).click()
    assert_bars(page, net, dict.fromkeys(MARKUP[2:], MARKUP[1]))
    page.get_by_label("Target", exact=True).select_option("<script>")
    expect(page.locator("#causes")).to_contain_text("the chance that <script> is </b> would fall")
    page.get_by_label("Find a variable").fill("<scr")
    page.get_by_role("listbox").get_by_text("<script>").click()
    expect(page.locator("#rule")).to_contain_text("<script> is </b> in 30%")
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 2)


def test_everything_works_by_keyboard(page, open_network):
    open_network(ASIA)
    page.keyboard.press("ArrowDown")
    expect(page.locator(".title").first).to_be_focused()
    page.keyboard.type("/smok\n")
    for key in ("ArrowDown", "Enter", "Escape"):
        page.keyboard.press(key)
    assert_bars(page, ASIA, {"smoke": "yes"})
    expect(page.locator("#variable-panel")).to_be_hidden()
    for key in ("ArrowLeft", "t"):
        page.keyboard.press(key)
    expect(page.locator("#target-summary")).to_have_text("The chance that asia is yes is 1%.")
    before = locate_card(page, "asia").bounding_box()["width"]
    page.keyboard.press("-")
    assert locate_card(page, "asia").bounding_box()["width"] < before
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Clear all")).to_be_focused()


def test_a_drag_pans_the_graph_and_observes_nothing(page, open_network):
    open_network(ASIA)
    before = locate_state(page, "lung", "yes").bounding_box()
    page.mouse.move(before["x"] + 5, before["y"] + 5)
    page.mouse.down()
    page.mouse.move(before["x"] + 65, before["y"] + 5, steps=4)
    page.mouse.up()
    assert locate_state(page, "lung", "yes").bounding_box()["x"] == pytest.approx(before["x"] + 60, abs=1)
    assert_bars(page, ASIA, {})


def test_a_dropped_series_is_plotted_and_its_verdict_observed(page, open_network):
    monitor = bw.Monitor([bw.detectors.InterQuartileRange(c=3)])
    net = bw.build(bw.rules_of(ASIA), monitors={"dysp": monitor})
    readings = [60 + index % 5 for index in range(40)] + [140]
    open_network(net)
    locate_card(page, "lung").evaluate(DROP_FILE_SCRIPT, ["pulse.csv", "1\n2\n"])
    expect(page.get_by_role("alert")).to_contain_text("Drop the readings on one that has: dysp")
    locate_card(page, "dysp").evaluate(DROP_FILE_SCRIPT, ["pulse.csv", "pulse\n" + "\n".join(map(str, readings))])
    expect(page.locator("figcaption")).to_have_text(monitor.check(readings, "dysp").sentence)
    assert page.locator("figure img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 1000
    assert_bars(page, net, {"dysp": "yes"})

    locate_card(page, "dysp").evaluate(
        DROP_FILE_SCRIPT, ["two.csv", "a,b\n" + "".join(f"{reading},{60 + reading % 2}\n" for reading in readings)]
    )
    expect(page.get_by_role("alert")).to_contain_text("two.csv")
    page.get_by_text("How to read the file").click()
    page.get_by_label("Column of readings").fill("b")
    page.get_by_role("button", name="Read again").click()
    assert_bars(page, net, {"dysp": "no"})


def test_a_large_network_is_searched_and_focused(page, open_network, corpus, monkeypatch):
    monkeypatch.setattr(limits, "LAYOUT_SECONDS", TIMEOUT_MS / 1000)
    net = bw.load(corpus / "health/longevity.pb.gz")
    open_network(net)
    expect(page.locator(".card")).to_have_count(314)
    locate_card(page, "age").dblclick()
    assert locate_card(page, "age").bounding_box()["width"] > 150
    wait_until_idle(page)
    expect(page.locator(".card.observed")).to_have_count(0)
    page.keyboard.type("/hypertension\n")
    expect(locate_card(page, "hypertension")).to_be_in_viewport(ratio=1)
    assert locate_card(page, "hypertension").bounding_box()["width"] > 150
    page.locator("#focus-variable").press("Enter")
    expect(locate_card(page, "hypertension").locator(".title")).to_be_focused()
    expect(page.locator("#variable-panel")).to_be_hidden()
    page.locator("#depth").select_option("1")
    expect(page.locator(".card")).to_have_count(1 + len(net.parents("hypertension")))
    locate_state(page, "age", "elderly").press("Enter")
    page.locator("#unfocus").click()
    expect(page.locator(".card")).to_have_count(314)
    wait_until_idle(page)
    risk = bw.query(net, "cancer", {"age": "elderly"})["cancer"][net.states("cancer")[0]]
    expect(locate_card(page, "cancer").locator(".number").first).to_have_text(f"{risk:.1%}")


def test_a_network_too_large_to_draw_is_shown_as_a_subgraph(page, open_network, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DRAWN_VARIABLES", 5)
    open_network(ASIA)
    expect(page.get_by_role("alert")).to_contain_text("focus on a variable")
    page.keyboard.type("/lung\n")
    expect(page.locator(".card")).to_have_count(2)
    assert_bars(page, ASIA, {})


def test_a_continuous_variable_takes_a_number(page, open_network):
    open_network(bw.build({"x": bw.normal(1, 4), "y": bw.normal(-5, 4, {"x": 0.5})}))
    expect(locate_card(page, "y")).to_contain_text("-4.5 ± 4.5")
    for text, locator in (("ten", page.get_by_role("alert")), ("10", locate_card(page, "x"))):
        locate_card(page, "x").get_by_role("textbox").fill(text)
        page.keyboard.press("Enter")
        expect(locator).to_contain_text(text)
    expect(locate_card(page, "y")).to_contain_text("0 ± 4")
    page.get_by_label("Target", exact=True).select_option("y")
    expect(page.locator(".cause")).to_contain_text("would fall")


def test_decisions_follow_the_optimal_policy_until_the_user_sets_them(page, open_network):
    rules = {"rain": bw.prior({"yes": 0.3, "no": 0.7}), "umbrella": bw.decision(["take", "leave"])}
    open_network(bw.build({**rules, "comfort": bw.utility(["rain", "umbrella"], [[70, 0], [60, 100]])}))
    expect(page.locator("#results")).to_contain_text(
        "umbrella is leave, with an expected utility of 70 (take gives 63)"
    )
    locate_state(page, "umbrella", "take").click()
    expect(locate_card(page, "comfort")).to_contain_text("expected 63")


def test_a_dynamic_network_is_unrolled(page, open_network):
    states = ["yes", "no"]
    step = {"rain": bw.table(states, ["rain[t-1]"], [[0.7, 0.3], [0.3, 0.7]])}
    net = bw.dynamic({"rain": bw.prior({"yes": 0.5, "no": 0.5})}, step)
    open_network(net)
    locate_state(page, "rain[0]", "yes").click()
    expect(locate_state(page, "rain[2]", "yes")).to_contain_text("58.0%")
    page.get_by_label("Steps").fill("5")
    page.keyboard.press("Enter")
    expect(page.locator(".card")).to_have_count(5)
    expect(page.locator("#network-heading")).to_have_text("5 variables, 4 arcs")
    assert_bars(page, bw.unroll(net, 5), {"rain[0]": "yes"})


def test_a_file_is_opened_and_removed_with_a_token(page, tmp_path):
    bw.save(ASIA, tmp_path / "asia.bif.gz")
    token = "a-token-that-is-long-enough-0123456789"
    with bw.Server(port=None, http_port=0, warm=False, token=token) as server:
        page.goto(server.url)
        page.locator("#welcome").evaluate(DROP_FILE_SCRIPT, ["broken.json", "{"])
        for entered_token in ("wrong", token):
            expect(page.get_by_label("access token")).to_have_value("")
            page.get_by_label("access token").fill(entered_token)
            page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("Line 1")
        page.locator("#network-file").set_input_files(tmp_path / "asia.bif.gz")
        expect(locate_state(page, "dysp", "yes")).to_contain_text("43.6%")
        page.get_by_role("button", name="Remove from server").click()
        expect(page.locator("#welcome")).to_be_visible()
        page.go_back()
        expect(page.get_by_role("alert")).to_contain_text("no network with the id")


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_the_view_command_serves_until_stopped_and_leaves_no_file(page, tmp_path):
    command = [sys.executable, "-m", "bayeswatch", "view", "example:asia", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as process:
        try:
            response = page.goto(re.search(r"http://127\.0\.0\.1:\S+", process.stdout.readline())[0])
            assert response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
            expect(locate_state(page, "dysp", "yes")).to_contain_text("43.6%")
        finally:
            process.send_signal(signal.SIGINT)
    assert (process.returncode, list(tmp_path.iterdir())) == (0, [])
    locate_state(page, "smoke", "yes").click()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")

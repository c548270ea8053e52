import csv
import tomllib

import pytest

MARKUP = '=</script><img src=x onerror="document.title=1"><a href="x">b</a>&amp;'


@pytest.fixture
def page(browser, console):
    """The console's first page. Afterwards it checks that none raised an error or fetched from elsewhere."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda sent: console.origin in sent.url or faults.append(sent.url))
    page.goto(console.link)
    yield page
    page.close()
    assert faults == []


def enter(page, settings):
    for key, text in settings.items():
        control = page.locator(f'[id="{key}"]')
        if control.evaluate("control => control.tagName") == "SELECT":
            control.select_option(text)
        else:
            control.fill(text)
            control.press("Tab")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def downloaded(page, name):
    with page.expect_download() as download:
        press(page, name)
    return download.value.path().read_text("utf-8-sig")


def plotted(page, chart, at_least=1):
    """The chart's traces, once its first has so many points."""
    found = """([chart, count]) => {
        const data = document.querySelector(`[data-chart=${chart}] .plot`)?.data;
        return data?.[0].x.length >= count && data.map(({ x, y, z, name }) => ({ x, y, z, name }));
    }"""
    return page.wait_for_function(found, arg=[chart, at_least], polling=100).json_value()


def test_a_ring_with_an_attacker_is_designed_watched_compared_and_exported(page):
    enter(page, {"title": "Ring", "rounds": "100000", "federation.mode": "decentralized"})
    enter(page, {"federation.topology": "ring", "federation.nodes": "5"})
    page.locator('[data-node="5"]').wait_for(state="detached")
    page.click('[data-node="3"]')
    page.wait_for_selector('.attacker[data-node="3"]')
    assert page.locator("[data-link]").count() == 5
    press(page, "Run")

    early = plotted(page, "accuracy")[0]["x"]
    assert plotted(page, "accuracy", len(early) + 5)[0]["y"][-1] > 0.7
    (verdicts,) = plotted(page, "rejections")
    assert verdicts["y"][0] == "node-3 ▲"
    assert [min(row) for row in verdicts["z"]] == [1, 0, 0, 0, 0]
    plotted(page, "graph"), plotted(page, "bytes"), plotted(page, "resources")
    press(page, "Stop")
    page.wait_for_selector('.pill[data-status="stopped"]')
    assert page.get_by_role("button", name="Resume").is_visible()

    press(page, "Edit a copy")
    enter(page, {"title": "Server", "rounds": "4", "federation.mode": "centralized", "defence.rule": "krum"})
    press(page, "Run")
    page.wait_for_selector('.pill[data-status="finished"]')
    page.wait_for_selector('[data-chart="confusion"] .main-svg')
    assert "rejected in 100% of rounds" in page.text_content('.attacker[data-node="3"]')

    page.get_by_role("link", name="Runs").click()
    page.get_by_label("Compare Ring").check()
    page.get_by_label("Compare Server").check()
    press(page, "Compare 2 runs")
    assert [trace["name"] for trace in plotted(page, "accuracy")] == ["Ring", "Server"]
    assert "federation.mode\tdecentralized\tcentralized" in page.inner_text(
        '[data-chart="Settings that differ"]'
    )
    rows = list(csv.DictReader(downloaded(page, "Export CSV").splitlines()))
    assert [row["round"] for row in rows if row["run"] == "Server"] == ["1", "2", "3", "4"]
    assert {row["rejected"] for row in rows if row["run"] == "Ring"} == {"node-3"}
    assert "Settings that differ" in downloaded(page, "Export report")


def test_a_file_is_loaded_mended_at_the_field_redrawn_and_downloaded(page, tmp_path):
    text = "rounds = 0\r\n[federation]\r\nmode = 'decentralized'\r\nnodes = 4\r\ntopology = 'ring'\r\n"
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    page.set_input_files("[type=file]", tmp_path / "mine.toml")
    assert "greater than 0" in page.inner_text('[data-field="rounds"] .fault:not(:empty)')
    press(page, "Run")
    assert "fault first" in page.inner_text(".toast:not([hidden])")
    enter(page, {"rounds": "7"})
    press(page, "Links")
    page.click('[data-node="0"]')
    page.click('[data-node="2"]')
    page.wait_for_selector('[data-link="0-2"]', state="attached")
    page.click('[data-link="2-3"]')
    page.wait_for_selector('[data-link="2-3"]', state="detached")
    press(page, "Roles")
    page.click('[data-node="3"]')
    page.wait_for_selector('[data-node="3"][data-role="trainer"]')
    page.click('[data-node="3"]')
    page.wait_for_selector('[data-node="3"][data-role="proxy"]')
    press(page, "Undo")
    page.reload()
    table = tomllib.loads(downloaded(page, "Download TOML"))
    assert (table["rounds"], table["federation"]["roles"]) == (7, {"node-3": "trainer"})
    assert [a[-1] + b[-1] for a, b in table["federation"]["edges"]] == ["01", "02", "03", "12"]


def test_kits_ask_for_the_address_and_a_slip_in_it_is_shown_at_its_field(page):
    press(page, "Get kits")
    page.get_by_label("The server's address").fill("fl.example.org:99999")
    press(page, "Download")
    assert page.inner_text('[data-field="network.server"] .fault:not(:empty)')


def test_names_stay_text_and_no_page_is_wider_than_a_phone(page, console, copy):
    copy("first", Stored=MARKUP), copy("<b>second", Stored=MARKUP)
    page.set_viewport_size({"width": 375, "height": 700})

    def check(address, ready):
        page.goto(f"{console.origin}/#{address}")
        page.wait_for_selector(ready)
        assert MARKUP in page.inner_text("main")
        assert page.locator('main :is(img, script, a[href="x"], td b)').count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 375

    enter(page, {"data.name": MARKUP})
    page.wait_for_selector(".fault:not(:empty)")
    check("design", ".fault:not(:empty)")
    check("runs", ".runs a")
    check("run?run=first", "[data-shown]")
    check("compare?run=first&run=<b>second", "[data-page=compare][data-shown]")
    assert page.text_content(".legendtext") == f"1. {MARKUP}"


def test_the_token_leaves_the_address_and_the_page_is_useless_without_it(page, browser, console):
    page.wait_for_selector(".designer")
    assert page.url == f"{console.origin}/"
    stranger = browser.new_page()
    stranger.goto(f"{console.origin}/#runs")
    assert "holds the token" in stranger.inner_text(".notice")
    stranger.close()

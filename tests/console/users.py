"""Someone at the console, who presses and types at a person's speed."""

import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

PRESS, KEYSTROKE = 100, 40  # milliseconds
PATIENCE = 120_000
AXE = Path(__file__).parents[2] / "node_modules" / "axe-core" / "axe.min.js"
MOST_TABS = 80
PHONE = {"width": 375, "height": 700}
SHOWS_FOCUS = """(control) => {
    const { top, bottom } = control.getBoundingClientRect();
    return getComputedStyle(control).outlineStyle !== "none" && top >= 0 && bottom <= innerHeight + 1;
}"""

expect.set_options(timeout=PATIENCE)


class User:
    def __init__(self, page, console):
        self.page, self.console = page, console

    def visit(self, address):
        self.page.goto(f"{self.console.origin}/#{address}")

    def field(self, key):
        return self.page.locator(f'[id="{key}"]')

    def fault(self, key):
        return self.field(f"{key}:fault")

    def node(self, index):
        return self.page.locator(f'[data-node="{index}"]')

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).last

    def press(self, target):
        """A button by its name, or any element."""
        (self.button(target) if isinstance(target, str) else target).click(delay=PRESS)

    def key_in(self, target, key="Enter"):
        """Reach a button by its name, or any element, with Tab alone, and press `key` there."""
        control = self.button(target) if isinstance(target, str) else target
        control.wait_for()
        for _ in range(MOST_TABS):
            if control.evaluate("control => control === document.activeElement"):
                assert control.evaluate(SHOWS_FOCUS), f"the focus does not show on {target}"
                return self.page.keyboard.press(key, delay=PRESS)
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab does not reach {target}")

    def type(self, target, text):
        """Over what a field holds, and leaving the focus there."""
        control = self.field(target) if isinstance(target, str) else target
        control.focus()
        control.press("Control+a")
        control.press_sequentially(text, delay=KEYSTROKE) if text else control.press("Delete")

    def enter(self, settings):
        for key, text in settings.items():
            if self.field(key).evaluate("control => control.tagName") == "SELECT":
                self.field(key).select_option(text)
            else:
                self.type(key, text)
                self.page.keyboard.press("Tab")

    def load(self, toml):
        """Start from a file."""
        file = {"name": "mine.toml", "mimeType": "text/plain", "buffer": toml.encode()}
        with self.page.expect_response("**/api/design"):
            self.page.set_input_files("[type=file]", file)

    def downloaded(self, name):
        with self.page.expect_download() as download:
            self.press(name)
        return download.value.path().read_bytes().decode("utf-8-sig")

    def design(self):
        return tomllib.loads(self.downloaded("Download TOML"))

    def sees(self, text, within="main"):
        expect(self.page.locator(within).first).to_contain_text(text)

    def sees_status(self, status):
        expect(self.page.locator(".progress .pill")).to_have_text(status)

    def plotted(self, chart, at_least=1):
        """The chart's traces, once its first has so many points."""
        self.page.locator(f"[data-chart={chart}]").scroll_into_view_if_needed()
        found = """([chart, count]) => {
            const data = document.querySelector(`[data-chart=${chart}] .plot[aria-busy=false]`)?.data;
            return data?.[0].x.length >= count && data.map(({ x, y, z, name }) => ({ x, y, z, name }));
        }"""
        return self.page.wait_for_function(found, arg=[chart, at_least], polling=100).json_value()

    def barriers(self):
        """The serious faults that the accessibility checker finds at a phone's width, or too wide a page."""
        if not AXE.exists():
            pytest.skip("axe-core is not installed: npm install --no-save axe-core")
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE.read_text("utf-8"))
        size = self.page.viewport_size
        self.page.set_viewport_size(PHONE)
        found = self.page.evaluate("axe.run({ resultTypes: ['violations'] }).then((all) => all.violations)")
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        wide = self.page.evaluate("document.documentElement.scrollWidth > innerWidth")
        self.page.set_viewport_size(size)
        return [(each["id"], each["nodes"][0]["html"]) for each in serious] + ["too wide"] * wide


@contextmanager
def user_at(context, console):
    """Afterwards it checks that no page raised an error or fetched from elsewhere."""
    page, faults = context.new_page(), []
    page.set_default_timeout(PATIENCE)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda sent: console.origin in sent.url or faults.append(sent.url))
    page.goto(console.link)
    page.wait_for_selector("h1")
    try:
        yield User(page, console)
    finally:
        page.evaluate("localStorage.clear()")
        page.close()
    assert faults == []

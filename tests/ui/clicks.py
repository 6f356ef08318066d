"""Does in the browser what a text says, be it a page of the manual or advice on the screen."""

import re

STEP = re.compile(
    r"paste(?: this:)?\s`(?P<pasted>[^`]+)`|the partition `(?P<partition>[^`]+)`|(?P<enter>[Pp]ress Enter)"
    r'|`[^`]+`|\*\*(?P<bold>[^*]+)\*\*|"(?P<quoted>[^"]+)"'
)
AS_MARKDOWN = """shown => {
    const copy = shown.cloneNode(true);
    copy.querySelectorAll("code").forEach(code => code.replaceWith("`" + code.textContent + "`"));
    return copy.textContent;
}"""
PAUSE_MS = 1500  # as a person would; the UI gives no sign that it has taken in a search or a paste


def follow(page, text):
    for step in STEP.finditer(text):
        if label := step["bold"] or step["quoted"]:
            page.get_by_text(re.compile(f"^{re.escape(label)}…?$")).filter(visible=True).first.click()
        elif step["pasted"]:
            editor = page.get_by_role("dialog") if "ops:" in step["pasted"] else page
            editor.locator(".CodeMirror").first.click()
            page.keyboard.press("Control+A")
            page.keyboard.insert_text(step["pasted"])
        elif step["partition"]:
            page.get_by_role("dialog").get_by_role("textbox").fill(step["partition"])
            page.keyboard.press("Enter")
        elif step["enter"]:
            page.keyboard.press("Enter")
        page.wait_for_timeout(PAUSE_MS)


def numbered_steps(page):
    return page.locator(".dagster-markdown ol").first.evaluate(AS_MARKDOWN)

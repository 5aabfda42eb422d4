"""A stand-in for a desktop, whose programs only write down what they were given, and a person who clicks on a page.

As a program, it presses the button with the label `sys.argv[2]` on the page that `sys.argv[1]` leads to.
"""

import html
import re
import sys

from tests.support.form_browser import Form, FormBrowser
from tests.support.gateway import eventually


class Desktop:
    """`programs` has the exit status of each program that is installed."""

    def __init__(self, folder, programs=None):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        for name, status in ({"xdg-open": 0, "notify-send": 0} if programs is None else programs).items():
            script = f'#!/bin/sh\nexport -p > "$0.env"\necho "$*" >> "$0.log"\nexit {status}\n'
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)
        self.env = {"DISPLAY": f"stand-in:{folder}", "PATH": str(folder)}

    def runs(self, program):
        log = self.folder / f"{program}.log"
        return log.read_text().splitlines() if log.exists() else []

    def page(self, number=1):
        """Wait for the browser to be started for that time, and return its link."""
        return eventually(lambda: self.runs("xdg-open")[number - 1 :], within=60)[0]


def press(link, label):
    """Follow a link in a new browser, press one button, and return the page that had it."""
    with FormBrowser() as browser:
        page = browser.get(link, follow_redirects=True)
        for form in re.findall(r"<form\b.*?</form>", page.text, re.DOTALL):
            for attributes, text in re.findall(r"<button\b(.*?)>(.*?)</button>", form, re.DOTALL):
                if re.search(label, html.unescape(text)):
                    parsed = Form(_Part(page.url, re.sub(r"<button\b.*?>", "", form)))
                    pressed = Form(_Part(page.url, f"<button{attributes}>"))
                    answer = browser.post(parsed.action, data=parsed.fields | pressed.fields, follow_redirects=True)
                    assert answer.status_code == 200, answer.text
                    return page.text
    raise AssertionError(f"No button says {label}: {page.text}")


class _Part:
    def __init__(self, url, text):
        self.url, self.text = url, text


if __name__ == "__main__":
    press(*sys.argv[1:])

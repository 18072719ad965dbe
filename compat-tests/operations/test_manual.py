"""The manual's links resolve, and the messages that it quotes are ones that the server prints."""

import errno
import os
import re

import pytest

from harness.programs import ROOT

pytestmark = pytest.mark.ours_only

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SYSTEM_ERRORS = {os.strerror(number) for number in errno.errorcode}
# In a quoted message, it stands for what the server fills in.
GAP = "…"


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """The ids that GitHub gives the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def quoted_messages():
    """The code spans in the first column of the troubleshooting page's tables."""
    cells = re.findall(r"(?m)^\|([^|]*)\|", prose(ROOT / "docs/troubleshooting.md"))
    return [message for cell in cells for message in re.findall(r"`([^`]+)`", cell)]


def source_lines():
    """The source without its comments, and with each continued string on one line."""
    source = "\n".join(file.read_text() for file in (ROOT / "src").rglob("*.rs"))
    return re.sub(r"(?m)^ *//.*|\\\n *", "", source)


def is_printed(message, source):
    pattern = ".*".join(map(re.escape, message.split(GAP)))
    return message in SYSTEM_ERRORS or re.search(pattern, source)


def test_each_link_and_anchor_resolves():
    links = [(page, it) for page in PAGES for it in re.findall(r"\]\((?!\w+:)(.*?)\)", prose(page))]
    assert len(links) > 100
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_each_message_on_the_troubleshooting_page_is_in_the_source():
    messages, source = quoted_messages(), source_lines()
    assert len(messages) > 50
    assert [message for message in messages if not is_printed(message, source)] == []

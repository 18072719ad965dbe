"""The status page, in headless Chromium. Screenshots go to target/screenshots."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from differential.values import digest_of
from ensemble.client import Client, create, set_data
from harness import Ensemble, Ironkeeper
from harness.ports import LOOPBACK
from harness.programs import TARGET
from harness.waiting import TIMEOUT_SECONDS
from operations.web import ADMIN, METRICS, fetch, with_admin, with_metrics
from wire.codes import Perm

pytestmark = pytest.mark.ours_only
NAME = "<img src=x onerror=document.title='taken'> & #é"
DATA = "<script>document.title='taken'</script><b>bold</b>"
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is missing: run `make test-tools`"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1280, "height": 800})


def test_the_page_shows_an_ensemble_and_its_tree_as_text(servers, page):
    ensemble = Ensemble(servers, [Ironkeeper] * 3, {"ironkeeper.treeBrowser": "true"})
    leader, errors = with_metrics(ensemble[3]), []
    ensemble.form()
    client = Client(leader)
    private = [(Perm.ALL, "digest", digest_of("owner:sécret".encode()))]
    client.run(create(f"/{NAME}", DATA.encode()), create("/private", b"hidden", acl=private))
    page.on("pageerror", errors.append)
    page.goto(f"http://{LOOPBACK}:{leader.settings[METRICS]}/")
    expect(page.locator("#mode")).to_have_text("leader")
    expect(page.locator("#members tr", has_text="in sync")).to_have_count(2)
    client.run(*[set_data("/", b"")] * 500)
    expect(page.locator("#operations")).to_contain_text("setData")
    expect(page.locator("#busiest")).to_contain_text("SETD")
    assert f"{client.session_id:x}" not in page.content()

    page.get_by_role("link", name=NAME).click()
    expect(page.locator("#data")).to_have_text(DATA)
    expect(page.locator("#trail")).to_contain_text(NAME)
    assert page.locator("main img, main b, main script").count() == 0
    page.screenshot(path=TARGET / "screenshots/leader.png", full_page=True)

    page.get_by_role("link", name="root").click()
    page.get_by_role("link", name="private").click()
    expect(page.locator("#node")).to_contain_text("does not let you")
    page.locator("#password").fill("owner:sécret")
    page.locator("#password").blur()
    expect(page.locator("#data")).to_have_text("hidden")

    ensemble.kill(1, 2)
    expect(page.locator("#mode")).to_have_text("no quorum")
    page.set_viewport_size({"width": 420, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.screenshot(path=TARGET / "screenshots/no-quorum.png", full_page=True)
    ensemble.kill(3)
    expect(page.locator("#mode")).to_have_text("not answering")
    assert (page.title(), errors) == ("Ironkeeper", [])


def test_the_tree_is_off_until_enabled_and_only_for_this_host(servers):
    server = with_admin(servers.create(Ironkeeper)).start()
    port = server.settings[ADMIN]
    assert [fetch(port, it)[0] for it in ("/status", "/status/node", "/readyz")] == [200, 404, 200]
    server.settings["ironkeeper.treeBrowser"] = "true"
    server.restart()
    assert fetch(port, "/status/node")[0] == 200
    assert fetch(port, "/status/node", {"Host": "elsewhere.test"})[0] == 403

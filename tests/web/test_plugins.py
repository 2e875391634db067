"""A service with `examples/plugin` installed, used from a machine without it."""

import json
import os
import subprocess

from playwright.sync_api import expect

from tests.plugin import install_example
from tests.service.harness import CDLGAN, Service
from tests.web.browser import Visit

PACKAGE = "cdlgan-example 0.1.0"


def test_the_page_and_the_command_offer_the_services_plugins(browser, tmp_path):
    with Service(tmp_path / "service") as service, Visit(browser, service.url) as visit:
        without_it = dict(service.environment)
        paths = [str(install_example(tmp_path / "site")), os.environ.get("PYTHONPATH")]
        service.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        service.start()

        page = visit.open("new/jobs?dataset=digits")
        page.get_by_text("More options").click()
        page.get_by_label("Method").select_option(label=f"feature-matching ({PACKAGE})")
        page.get_by_label("Backbone").select_option(label=f"tiny ({PACKAGE})")
        expect(page.get_by_text("This trains feature-matching, tiny")).to_be_visible()
        expect(visit.open("workers").locator("tbody")).to_contain_text(f"backbone/tiny{PACKAGE}")

        def cdlgan(*arguments):
            return subprocess.check_output([*CDLGAN, *arguments], env=without_it, text=True)

        assert f"backbone/tiny ({PACKAGE})" in cdlgan("workers")
        spec = json.loads(cdlgan("train", "digits", "--method", "feature-matching", "--dry-run"))
        assert spec["method"] == "feature-matching"

import asyncio
import json
from typing import NamedTuple

import pytest

from sova.doctor.findings import BROKEN
from tests.operations.conftest import authority, cli, own_environment, own_folder, serve  # noqa: F401


class Report(NamedTuple):
    code: int
    findings: list

    def at(self, *levels):
        return [it for it in self.findings if it["level"] in levels]

    @property
    def amiss(self):
        """The subjects of its problems and warnings."""
        return sorted(it["subject"] for it in self.at("problem", "warning"))

    def says(self, level, subject, words):
        """The finding, which is there once."""
        found = [it for it in self.at(level) if subject in it["subject"] and words in f"{it['text']} -> {it['remedy']}"]
        assert len(found) == 1, json.dumps(self.findings, indent=1)
        return found[0]


@pytest.fixture
def doctor(cli, tmp_path):  # noqa: F811
    """Runs it on a thread, so that servers on the test's own loop can answer."""

    async def run(*arguments, **config):
        if config:
            (tmp_path / "sova.yaml").write_text(json.dumps({"listen": "127.0.0.1:0", **config}))
            (tmp_path / "sova.yaml").chmod(0o600)
        code, out, err = await asyncio.to_thread(cli, "doctor", "--json", "--data", tmp_path / "data", *arguments)
        assert out, err
        report = Report(code, json.loads(out)["findings"])
        assert all(it["remedy"] for it in report.at("problem", "warning"))
        assert BROKEN not in out
        return report

    return run

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def fixtures():
    return ROOT / "fixtures"


@pytest.fixture(scope="session")
def truth(fixtures):
    """The true values of a recording, by its folder under fixtures/."""
    return lambda case: json.loads((fixtures / case / "truth.json").read_text())


@pytest.fixture(scope="session")
def command():
    """Run `trace-analyzer` as a user would, from the repository's root."""

    def run(*arguments, **options):
        line = [sys.executable, "-m", "analyzer", *map(str, arguments)]
        return subprocess.run(line, **{"capture_output": True, "text": True, "cwd": ROOT, "timeout": 300} | options)

    return run

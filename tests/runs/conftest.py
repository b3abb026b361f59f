import copy
import functools
import json
import shutil

import pytest

import analyzer


@pytest.fixture(scope="session")
def report_of(fixtures):
    """A fixture's report, to be changed at will."""
    cached = functools.cache(lambda case: analyzer.analyze(fixtures / case).to_dict())
    return lambda case: copy.deepcopy(cached(case))


@pytest.fixture
def saved(tmp_path):
    def save(report, name="report.json"):
        (tmp_path / name).write_text(json.dumps(report))
        return tmp_path / name

    return save


@pytest.fixture(scope="session")
def xspace(fixtures):
    return lambda case: next((fixtures / case).rglob("*.xplane.pb"))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.fixture
def add_run(root, xspace):
    """Copy a fixture's profile into a folder under the root."""

    def add(folder, case="tensorflow/unmarked"):
        (root / folder).mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(xspace(case), root / folder / "host.xplane.pb")

    return add


@pytest.fixture
def deadly_hook(tmp_path):
    """A folder for PYTHONPATH that makes a process die when it opens a file under a folder named `deadly`."""
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda event, a: event == 'open' and '/deadly/' in str(a[0]) and os.kill(os.getpid(), 9))\n"
    )
    return tmp_path / "hook"

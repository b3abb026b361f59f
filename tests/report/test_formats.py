import csv
import io
import json

import pytest

import analyzer
from tests.builders import Profile

HOSTILE = "=cmd|[red]<b>x</b>*y*\x1b[2J\u202e\nz"


@pytest.fixture
def hostile(tmp_path):
    return analyzer.analyze(Profile().memory([(1, 100, HOSTILE)]).save(tmp_path))


def saved(report, path, **options):
    report.save(path, **options)
    return path.read_text()


def test_names_stay_text_in_the_terminal(hostile):
    text = repr(hostile)
    assert "[red]<b>" in text
    assert "\x1b" not in text and "\u202e" not in text


def test_names_stay_text_in_markdown(hostile, tmp_path):
    assert r"=cmd\|\[red\]\<b\>x\</b\>\*y\*\\x1b" in saved(hostile, tmp_path / "r.md")


def test_names_stay_text_in_a_spreadsheet(hostile, tmp_path):
    (row,) = csv.DictReader(io.StringIO(saved(hostile, tmp_path / "r.csv", table="tensors")))
    assert (row["name"][:5], row["bytes"]) == ("'=cmd", "100")


def test_json_keeps_names_and_integers_exact(tmp_path):
    report = analyzer.analyze(Profile().memory([(1, 2**49 + 1, HOSTILE)]).save(tmp_path))
    (row,) = json.loads(saved(report, tmp_path / "r.json"))["memory"][0]["live_at_peak"]
    assert (row["name"], row["bytes"]) == (HOSTILE, 2**49 + 1)


def test_a_saved_report_opens_whole(fixtures, tmp_path):
    report = analyzer.analyze(fixtures / "jax/padded", predict=[512])
    report.save(tmp_path / "r.json")
    assert analyzer.Report.open(tmp_path / "r.json").to_dict() == report.to_dict()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"schema_version": 2}, "upgrade trace-analyzer"),
        ({"memory": [{}]}, "not a whole report"),
        ({"schema_version": "1"}, "no schema_version"),
    ],
)
def test_a_newer_or_broken_report_is_refused(hostile, tmp_path, change, message):
    (tmp_path / "r.json").write_text(json.dumps(hostile.to_dict() | change))
    with pytest.raises(analyzer.TraceError, match=message):
        analyzer.Report.open(tmp_path / "r.json")


def test_an_input_is_never_overwritten(tmp_path):
    path = Profile().memory([(1, 100)]).save(tmp_path / "trace.json")
    (tmp_path / "link.json").symlink_to(path)
    before = path.read_bytes()
    for target in (path, tmp_path / "link.json"):
        with pytest.raises(analyzer.TraceError, match="will not be overwritten"):
            analyzer.analyze(path).save(target)
    assert path.read_bytes() == before


def test_a_failed_write_leaves_the_old_file(hostile, tmp_path, monkeypatch):
    target = tmp_path / "out" / "r.json"
    hostile.save(target)
    before = target.read_text()

    def fill_the_disk(self, data):
        self.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(target), "write_bytes", fill_the_disk)
    with pytest.raises(analyzer.TraceError, match="No space left"):
        hostile.save(target, format="text")
    assert [(file.name, file.read_text()) for file in target.parent.iterdir()] == [("r.json", before)]


def test_tables_keep_whole_numbers_beside_gaps(fixtures, truth):
    table = analyzer.analyze(fixtures / "jax/padded").table("batches")
    assert str(table["padded_size"].dtype) == "Int64"
    assert table["padded_size"].dropna().tolist() == truth("jax/padded")["padded_sizes"]["jit_train_step"]


def test_what_was_live_at_any_time(tmp_path):
    trace = analyzer.load(Profile().memory([(1, 100, "a"), (2, 50, "b"), (1, -100)], baseline=7).save(tmp_path))
    live = {time: list(trace.live_at(time)["bytes"]) for time in (5, 10, "25ns", 30)}
    assert live == {5: [7], 10: [100, 7], "25ns": [100, 50, 7], 30: [50, 7]}
    assert trace.timeline()["in_use_bytes"].tolist() == [7, 107, 157, 57]
    intervals = trace.intervals().set_index("name")
    assert intervals.loc["a", ["start_ns", "end_ns"]].tolist() == [10, 30]
    assert intervals["end_ns"].isna().tolist() == [False, True, True]

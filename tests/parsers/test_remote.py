"""Inputs behind URLs. Every s3:// URL here goes to a server that the tests start on loopback."""

import csv
import gzip
import json
import os
import shutil

import boto3
import fsspec
import pytest
from moto.core import enable_iam_authentication
from moto.server import ThreadedMotoServer

import analyzer
from analyzer.parsers.files import list_files

CASES = ("tensorflow/leak", "tensorflow/session", "jax/padded")
KEYS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}


@pytest.fixture(scope="module")
def bucket(fixtures):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": endpoint,
            "FSSPEC_S3_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        own = boto3.resource("s3", endpoint_url=endpoint, **KEYS).create_bucket(Bucket="traces")
        for path in (path for case in CASES for path in (fixtures / case).rglob("*") if path.is_file()):
            own.put_object(Key=f"logs/{path.relative_to(fixtures).as_posix()}", Body=path.read_bytes())
        own.put_object(Key="logs/tensorflow/", Body=b"")  # As a console marks a folder.
        yield own
    server.stop()


@pytest.fixture
def run(bucket, command):
    """A command that can reach the bucket, and no other server."""
    return command


def as_json(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_report_from_a_bucket_equals_the_local_one(run, fixtures):
    remote = as_json(run("report", "s3://traces/logs/tensorflow/session/", "--format", "json"))
    local = analyzer.analyze(fixtures / "tensorflow/session").to_dict()
    assert remote | {"source": 0, "files": 0} == local | {"source": 0, "files": 0}


def test_pad_takes_a_gzipped_file_of_sizes(run, bucket):
    bucket.put_object(Key="my sizes #1.txt.gz", Body=gzip.compress(b"3\n5\n8\n"))
    result = as_json(run("pad", "s3://traces/my sizes #1.txt.gz", "--compilations", 1, "--format", "json"))
    assert (result["padding"][0]["sizes"], result["padding"][0]["wasted"]) == ([8], 5 + 3)


@pytest.mark.parametrize("arguments", [["pad"], ["fit", "--memory", "1MiB"], ["info"]])
def test_other_commands_say_what_they_say_locally(run, fixtures, arguments):
    remote = run(*arguments, "s3://traces/logs/jax/padded", "--format", "json")
    local = run(*arguments, fixtures / "jax/padded", "--format", "json")
    assert as_json(remote) == json.loads(local.stdout.replace(str(fixtures), "s3://traces/logs"))


def test_diff_and_check_take_runs_and_saved_reports(run, bucket, fixtures, truth):
    baseline = analyzer.analyze(fixtures / "tensorflow/session").to_dict()
    bucket.put_object(Key="baseline.json", Body=json.dumps(baseline))
    before, now = "s3://traces/baseline.json", "s3://traces/logs/tensorflow/leak"
    change = truth("tensorflow/leak")["peak_bytes"] - truth("tensorflow/session")["peak_bytes"]
    assert as_json(run("diff", before, now, "--format", "json"))["peak"]["change_bytes"] == change
    assert run("check", now, "--baseline", before, "--max-growth", "5%").returncode == 1


def test_runs_in_a_bucket_are_redone_when_an_object_changes(run, bucket, tmp_path, truth):
    first = run("runs", "s3://traces/logs", "-o", tmp_path, "--jobs", 1)
    assert (first.returncode, "3 ok. 3 analysed now" in first.stdout) == (0, True)
    rows = {row["run"]: row for row in csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())}
    assert int(rows["tensorflow/session"]["peak_bytes"]) == truth("tensorflow/session")["peak_bytes"]
    notes = bucket.Object("logs/jax/padded/truth.json")
    notes.put(Body=b" " * notes.content_length)
    assert "1 analysed now, 2 unchanged" in run("runs", "s3://traces/logs", "-o", tmp_path).stdout


@pytest.mark.parametrize("url", ["s3://traces/absent", "s3://absent-bucket/logs"])
def test_a_missing_object_or_bucket(run, url):
    done = run("info", url)
    assert (done.returncode, done.stderr) == (2, f"trace-analyzer: error: {url}: no such file or folder\n")


def test_a_refused_login_says_what_to_set(run, tmp_path):
    with enable_iam_authentication():
        done = run("runs", "s3://traces/logs", "-o", tmp_path)
    assert (done.returncode, "refused or is missing; set AWS_ACCESS_KEY_ID" in done.stderr) == (2, True)


def test_a_missing_login_says_what_to_set(run):
    done = run("info", "s3://traces/logs", env={k: v for k, v in os.environ.items() if "ACCESS_KEY" not in k})
    assert (done.returncode, "refused or is missing; set AWS_ACCESS_KEY_ID" in done.stderr) == (2, True)


def test_a_missing_driver_says_what_to_install(run, tmp_path):
    (tmp_path / "s3fs.py").write_text("raise ImportError")
    done = run("info", "s3://traces/logs", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, "pip install s3fs" in done.stderr) == (2, True)


def test_an_unknown_scheme():
    with pytest.raises(analyzer.TraceError, match="fsspec knows no driver"):
        analyzer.load("nosuchscheme://logs")


def test_a_network_fault_is_not_taken_for_a_refusal():
    class Offline(fsspec.AbstractFileSystem):
        def info(self, path, **_):
            raise ConnectionError(f"no route to /{path}")

    fsspec.register_implementation("offline", Offline, clobber=True)
    with pytest.raises(analyzer.TraceError, match=r"cannot be read \(ConnectionError"):
        analyzer.load("offline://credentials-model/403/logs")


def test_runs_inside_an_archive(fixtures, tmp_path, truth):
    archive = shutil.make_archive(tmp_path / "logs", "zip", fixtures, "tensorflow/leak")
    for url in (f"zip://::{archive}", f"zip://tensorflow::file://{archive}"):
        summary = analyzer.analyze_runs(url, jobs=1).summary
        assert summary.peak_bytes.tolist() == [truth("tensorflow/leak")["peak_bytes"]]


def test_a_url_lists_what_the_path_lists(tmp_path):
    for name in ("a/b.pb", "a/.hidden.pb", ".ipynb_checkpoints/b.pb", "a[1]*/c"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x")
    by_path, by_url = ([file.relative for file in list_files(at).files] for at in (tmp_path, f"file://{tmp_path}"))
    assert by_url == by_path

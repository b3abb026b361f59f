import os
import signal
import subprocess
import sys

import pytest

pty = pytest.importorskip("pty", reason="needs a POSIX terminal")
REPORT = [sys.executable, "-m", "analyzer", "report"]


def on_a_terminal(line, **environment):
    reader, writer = pty.openpty()
    inherited = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
    process = subprocess.Popen(line, stdout=writer, stderr=writer, env=inherited | {"TERM": "xterm"} | environment)
    os.close(writer)
    shown = b""
    try:
        while block := os.read(reader, 1 << 16):
            shown += block
    except OSError:  # Linux's way to say that the other end has closed.
        pass
    os.close(reader)
    assert process.wait() == 0
    return shown.decode()


def test_colour_only_on_a_terminal_that_wants_it(fixtures, command):
    line = [*REPORT, fixtures / "tensorflow/leak"]
    assert "\x1b[" in on_a_terminal(line)
    assert "\x1b" not in on_a_terminal(line, NO_COLOR="1") + command(*line[3:]).stdout


def test_a_narrow_terminal_is_not_overrun_and_loses_no_figure(fixtures):
    shown = on_a_terminal([*REPORT, fixtures / "tensorflow/leak"], NO_COLOR="1", COLUMNS="44")
    assert max(map(len, shown.splitlines())) <= 44
    assert "3.07 MiB" in shown and "\u2026" not in shown


def test_progress_shows_only_on_a_terminal():
    script = (
        "import time; from analyzer.cli.terminal import progress_bar\nwith progress_bar('Reading') as p: "
        "time.sleep(.6); p(1, 2)"
    )
    assert "Reading" in on_a_terminal([sys.executable, "-c", script])
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""


def test_a_closed_pipe_ends_quietly(fixtures):
    process = subprocess.Popen(
        [*REPORT, fixtures / "jax/poisson", "--format", "json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_ends_quietly():
    line = [sys.executable, "-m", "analyzer", "pad", "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(line, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes)
    process.stdin.write(b"1\n" * 500_000)  # More than a pipe holds, so it is reading once this returns.
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1].strip(), process.returncode) == (b"", 130)

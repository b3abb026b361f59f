"""Make a longer run by repeating a recording's events, with later times and new step and run numbers.

python benchmarks/repeat_trace.py RECORDING COPIES FOLDER

The profiler itself cannot write a file over 2 GB.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from analyzer.parsers.schemas import decode


def header(number, length):
    encoded = bytearray([number << 3 | 2])
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def repeat_plane(plane, copies, steps, out):
    counters = {key for key, stat in plane.stat_metadata.items() if stat.name in (b"run_id", b"step_num")}
    numbers = [s for line in plane.lines for e in line.events for s in e.stats if s.metadata_id in counters]
    length_ns = max(line.events[-1].offset_ps for line in plane.lines) // 1000 + 10**9
    for _ in range(copies):
        for line in plane.lines:
            data = line.SerializeToString()
            out.write(header(3, len(data)) + data)
            line.timestamp_ns += length_ns
        for stat in numbers:
            kind = stat.WhichOneof("value")
            setattr(stat, kind, getattr(stat, kind) + steps)
    del plane.lines[:]
    out.write(plane.SerializeToString())


def main(source, copies, target):
    space = decode("XSpace", next(source.rglob("*.xplane.pb")).read_bytes())
    sizes = json.loads((source / "sizes.json").read_text())
    target.mkdir(parents=True, exist_ok=True)
    with (target / "host.xplane.pb").open("wb") as out:
        for plane in space.planes:
            with tempfile.TemporaryFile(dir=target) as body:
                if plane.lines:
                    repeat_plane(plane, copies, len(sizes), body)
                else:
                    body.write(plane.SerializeToString())
                out.write(header(1, body.tell()))
                body.seek(0)
                shutil.copyfileobj(body, out)
    (target / "sizes.json").write_text(json.dumps(sizes * copies))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))

"""A local worker: pickled tasks on standard input, pickled outcomes on standard output."""

import gc
import os
import pickle
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue

from analyzer.runs.work import Task, analyze_run


def _listen(tasks: SimpleQueue[Task]) -> None:
    """The pipe closes when the caller ends, even by a kill, and the worker then ends in the middle of its run."""
    try:
        if settings := pickle.load(sys.stdin.buffer):
            import fsspec

            fsspec.config.conf.update(settings)
        while True:
            tasks.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(1)


def main() -> None:
    outcomes = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a driver prints must not mix with the outcomes.
    tasks: SimpleQueue[Task] = SimpleQueue()
    threading.Thread(target=_listen, args=(tasks,), daemon=True).start()
    # A large trace makes millions of objects, which are better scanned once, between runs.
    gc.freeze()
    gc.set_threshold(1_000_000)
    with suppress(BrokenPipeError):
        while True:
            pickle.dump(analyze_run(tasks.get()), outcomes)
            outcomes.flush()
            gc.collect()
    os._exit(1)


if __name__ == "__main__":
    main()

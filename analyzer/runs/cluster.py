"""Workers on a Dask cluster."""

import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from queue import Empty, SimpleQueue
from typing import Any
from uuid import uuid4

from analyzer.model.errors import TraceError, UsageError
from analyzer.runs.work import Outcome, Task, analyze_run, failure
from analyzer.version import __version__

CONNECT_SECONDS = 10
NO_WORKERS_SECONDS = 600  # A cluster that scales on demand may take minutes to start one.
_POLL_SECONDS, _FETCH_SECONDS = 1, 120
_KILLED = failure("its workers kept dying, perhaps for lack of memory", transient=True)


@contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError('--scheduler needs the extra `dask`; add it with: pip install "dask[distributed]"') from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # A bad address, a refusal and a stranger at that port each raise their own.
        raise TraceError(f"{address}: no Dask scheduler can be reached there ({_brief(error)})") from error
    with client:
        yield client


def run_on_cluster(tasks: Iterable[Task], client: Any) -> Generator[tuple[Task, Outcome], None, None]:
    """Outcomes as they come. Dask itself retries the runs of a worker that dies, a few times."""
    suspects = []
    for task, outcome in _run(iter(tasks), client):
        if outcome is _KILLED:
            suspects.append(task)
        else:
            yield task, outcome
    # Dask blames every run that was queued on a dying worker, so each of several gets a turn alone.
    for task in suspects:
        yield from _run(iter([task]), client) if len(suspects) > 1 else [(task, _KILLED)]


def _run(waiting: Iterator[Task], client: Any) -> Iterator[tuple[Task, Outcome]]:
    finished: SimpleQueue[Any] = SimpleQueue()
    running: dict[Any, Task] = {}
    threads, counted_at, had_workers_at = 0, -float("inf"), time.monotonic()
    try:
        while True:
            with _explained():
                if (now := time.monotonic()) - counted_at > _POLL_SECONDS:
                    threads, counted_at = sum(client.nthreads().values()), now
                    had_workers_at = now if threads else had_workers_at
                for task in islice(waiting, max(0, 2 * max(threads, 2) - len(running))):
                    # Dask would search an argument for futures, and rebuild every tuple in it.
                    future = client.submit(partial(analyze_run, task), key=f"trace-analyzer-{uuid4().hex}")
                    running[future] = task
                    future.add_done_callback(finished.put)
            if not running:
                return
            if now - had_workers_at > NO_WORKERS_SECONDS:
                cause = f"the cluster has had no worker for {NO_WORKERS_SECONDS} s"
                yield from ((task, failure(cause, transient=True)) for task in chain(running.values(), waiting))
                return
            try:
                future = finished.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            if outcome := _outcome(future, finished):
                yield running.pop(future), outcome
    finally:
        for future in running:
            future.release()


def _outcome(future: Any, finished: SimpleQueue[Any]) -> Outcome | None:
    """None if the result died with its worker, and is being computed again."""
    from distributed import KilledWorker

    with _explained():
        try:
            outcome: Outcome = future.result(timeout=_FETCH_SECONDS)
        except KilledWorker:
            outcome = _KILLED
        except TimeoutError:
            future.add_done_callback(finished.put)
            return None
    future.release()
    return outcome


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError) as error:
        raise TraceError(f"the Dask scheduler was lost ({_brief(error)}); call again to finish the rest") from error
    except Exception as error:  # A run's own faults are outcomes, so this one is the cluster's.
        raise TraceError(
            f"the Dask cluster cannot do the work ({_brief(error)}); its scheduler and workers must be running, "
            f"with trace-analyzer {__version__} installed"
        ) from error


def _brief(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]

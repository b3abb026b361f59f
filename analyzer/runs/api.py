"""Many runs, from Python."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

from analyzer.model.errors import UsageError
from analyzer.parsers.files import Location
from analyzer.report.options import make_options
from analyzer.report.tables import to_frame
from analyzer.runs.local import default_jobs, run_locally
from analyzer.runs.summary import Row
from analyzer.runs.survey import Executor, survey

if TYPE_CHECKING:
    import pandas as pd

_DTYPES = {str: "string", int: "Int64", float: "Float64", bool: "boolean"}


@dataclass(frozen=True, eq=False)
class Runs:
    """What `analyze_runs` returns."""

    summary: "pd.DataFrame"
    """One row for each run, with the columns of `summary.csv`."""
    plans: list[dict[str, Any]]
    """The pooled plans, as under `padding` in `plans.json`."""
    notices: list[dict[str, str]]
    """What concerns no single run, such as folders that could not be read."""


def analyze_runs(
    root: Location,
    site: Location | None = None,
    *,
    jobs: int | None = None,
    client: Any = None,
    compilations: int | None = None,
    max_waste: float | str | None = None,
    multiple_of: int | None = None,
    predict: Iterable[int] | int | None = None,
    steps: Iterable[int] | int | str | None = None,
    device: str | None = None,
    function: str | None = None,
) -> Runs:
    """Analyse every run under a folder or URL, as `trace-analyzer runs` does. A run that fails is a row.

    Args:
        root: The folder or URL to search.
        site: A local folder for the reports, the index and the summary. With one, only changed runs are redone.
        jobs: How many local processes to use. By default, one for each core.
        client: A `distributed.Client`, to do the work on its cluster.
        compilations, max_waste, multiple_of, predict, steps, device, function: As in `analyze`, for each run.
    """
    options = make_options(
        compilations=compilations, max_waste=max_waste, multiple_of=multiple_of, predict=predict, steps=steps,
        device=device, function=function,
    )  # fmt: skip
    result = survey(root, site, options, executor(jobs, client))
    # A column's type does not depend on whether any run had a value for it.
    kinds = {name: (get_args(hint) or (hint,))[0] for name, hint in get_type_hints(Row).items()}
    summary = to_frame(Row._fields, result.rows).astype({n: _DTYPES[k] for n, k in kinds.items() if k in _DTYPES})
    return Runs(summary, result.plans, [notice.to_dict() for notice in result.notices])


def executor(jobs: int | None, client: Any) -> Executor:
    if client is None:
        if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
            raise UsageError(f"jobs takes a whole number from 1 up, not {jobs!r}")
        return partial(run_locally, jobs=jobs or default_jobs())
    if jobs is not None:
        raise UsageError("jobs counts local processes, so leave it out with a Dask cluster")
    if not hasattr(client, "nthreads"):
        raise UsageError(f"client takes a distributed.Client, not {type(client).__name__}")
    from analyzer.runs.cluster import run_on_cluster

    return partial(run_on_cluster, client=client)

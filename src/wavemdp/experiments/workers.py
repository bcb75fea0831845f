"""Running trials in this process, on local cores or on a Dask cluster."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypeAlias

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError

from wavemdp.core.support import progress
from wavemdp.core.support.errors import DataError, ModelError, whole
from wavemdp.experiments.parcels import Parcel, parcels
from wavemdp.experiments.trials import Trial, failure
from wavemdp.summaries import Row

if TYPE_CHECKING:
    from distributed import Client

Scheduler: TypeAlias = "str | Client | None"  # a Dask scheduler's address, or a client of it
Finished: TypeAlias = Iterator[tuple[int, list[Row]]]

_CONNECT_SECONDS = 10  # a scheduler that is up answers at once
_DIED: Row = {"error": "The worker process died, perhaps for lack of memory."}


def run_trials(
    trials: Sequence[Trial], jobs: int | None, dask: Scheduler, task: str = "Running"
) -> Finished:
    """Each trial's number and rows, once, as it finishes. `jobs=None` uses every core."""
    jobs = joblib.cpu_count() if jobs in (None, -1) else whole("jobs", jobs, 1, 1024)
    finished: Finished
    if dask is not None and trials:
        finished = _on_cluster(parcels(trials), dask)
    elif (jobs := min(jobs, len(trials))) > 1:
        finished = _on_cores(parcels(trials), jobs)
    else:
        finished = enumerate(trial.run() for trial in trials)
    for done, each in enumerate(finished, 1):
        yield each
        progress.report(task, done, len(trials))


def rows_of(
    trials: Sequence[Trial], jobs: int | None, dask: Scheduler, task: str = "Running"
) -> list[Row]:
    """The rows of all trials, in their order."""
    finished = dict(run_trials(trials, jobs, dask, task))
    return [row for n, trial in enumerate(trials) for row in trial.labelled(finished[n])]


def _on_cores(trials: Sequence[Parcel], jobs: int) -> Finished:
    waiting = dict(enumerate(trials))

    def pool(numbers: list[int]) -> Finished:
        # By default, joblib would send large arrays as read-only memory maps.
        parallel = joblib.Parallel(
            jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None
        )
        for number, rows in parallel(joblib.delayed(_numbered)(n, trials[n]) for n in numbers):
            del waiting[number]
            yield number, rows

    while waiting:
        try:
            yield from pool(list(waiting))
        except BrokenExecutor:
            # A dying worker takes the pool with it. The culprit is among those that were handed
            # out, and shows itself when each of them runs alone.
            for suspect in list(waiting)[: 2 * jobs]:
                try:
                    yield from pool([suspect])
                except BrokenExecutor as error:
                    del waiting[suspect]
                    died = isinstance(error, TerminatedWorkerError)
                    yield suspect, [_DIED if died else failure(error)]


def _numbered(number: int, trial: Parcel) -> tuple[int, list[Row]]:
    return number, trial.run()


def _on_cluster(trials: Sequence[Parcel], address: "str | Client") -> Finished:
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise ModelError("A cluster needs Dask: pip install 'wavemdp[cluster]'.") from None

    try:
        connection = (
            nullcontext(address)
            if isinstance(address, Client)
            else Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        )
    except (OSError, TypeError, ValueError) as error:
        raise DataError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with connection as client:
        if not client.nthreads():
            warnings.warn("The scheduler has no workers yet. Waiting for one.", stacklevel=1)
        futures = client.map(Parcel.run, trials, pure=False)
        numbers = {future.key: number for number, future in enumerate(futures)}
        for future in as_completed(futures, loop=client.loop):
            try:
                rows = future.result()
            except CancelledError:
                raise DataError(f"Lost the Dask scheduler at {address}.") from None
            except KilledWorker:
                rows = [_DIED]
            except Exception as error:
                rows = [failure(error)]
            future.release()
            yield numbers[future.key], rows

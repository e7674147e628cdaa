"""The cost of the runner and storage, on SQLite and on a throwaway PostgreSQL server.

The server runs on loopback with fsync on, and shares the machine's cores. Every study gets a new
database. A figure is the wall time of a whole call, imports aside, unless its table says otherwise.

- No-op trials: one float and the random sampler, against `study.optimize` on the same database.
- Study size: the time for a run of trials from trial 500, and one from trial 50,000,
  in batches and with a claim for each trial (which a callback forces).
- Storing a grid: an objective that costs nothing, with the attributes and details of a real one.
- TPE: 200 trials, against stock Optuna with no database at all.
- Workers: trials that consume a fixed amount of CPU time, and trials that sleep. The steady rate
  counts from when the last worker has started its first trial.
"""

import itertools
import math
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import optuna
from optuna.samplers import RandomSampler
from optuna.trial import TrialState

from benchmarks.harness import create_parser, measure_seconds, print_table
from benchmarks.objectives import (
    ZeroCostObjective,
    compute_sphere,
    consume_cpu,
    run_no_op,
    sleep_one_second,
)
from tests.postgres import PostgresServer, find_binaries
from tuner import optimize
from tuner.runner import Task, run_study
from tuner.runner.history import EMPTY_TRIAL
from tuner.search.space.search_space import SearchSpace
from tuner.search.strategies import make_strategy
from tuner.service.orchestrator import open_study
from tuner.storage import Store
from tuner.storage.workers.leases import WorkerIdentity
from tuner.storage.workers.worker_session import ClaimRequest
from tuner.trials import Outcome

DatabaseFactory = Callable[[], str]
Row = Sequence[object]


_GRID = {
    "criterion": ["gini", "entropy"],
    "max_depth": range(1, 11),
    "min_samples_split": range(2, 21),
    "min_samples_leaf": range(1, 21),
}


def compare_no_op_rate(name: str, create_database: DatabaseFactory, scale: float) -> Row:
    peer_trial_count, trial_count = math.ceil(300 * scale), math.ceil(10_000 * scale)
    stock = optuna.create_study(storage=create_database(), sampler=RandomSampler())
    peer_result = peer_trial_count / measure_seconds(
        partial(stock.optimize, run_no_op, peer_trial_count)
    )
    call = partial(
        optimize,
        run_no_op,
        n_trials=trial_count,
        storage=create_database(),
        sampler=RandomSampler(),
    )
    our_result = trial_count / measure_seconds(call)
    return name, f"{peer_result:,.0f}", f"{our_result:,.0f}", f"{our_result / peer_result:.0f}x"


def measure_cost_by_study_size(
    name: str, create_database: DatabaseFactory, scale: float
) -> Iterator[Row]:
    study = partial(
        optimize, storage=create_database(), study_name="growth", sampler=RandomSampler()
    )
    sizes, costs = (500, math.ceil(50_000 * scale)), {}
    modes = {"a claim each": (300, [lambda *_: None]), "batches": (math.ceil(8000 * scale), [])}
    for size in sizes:
        study(run_no_op, n_trials=size)
        for mode, (extra_count, callbacks) in modes.items():
            times: list[float] = []

            def record_time(trial: optuna.Trial, times: list[float] = times) -> float:
                times.append(time.perf_counter())
                return run_no_op(trial)

            study(record_time, n_trials=(size := size + extra_count), callbacks=callbacks)
            costs.setdefault(mode, []).append(1000 * (times[-1] - times[0]) / (len(times) - 1))
    for mode, (early, late) in costs.items():
        yield name, mode, f"{early:.2f}", f"{late:.2f}", f"{late / early:.2f}x"


def measure_grid_storage(name: str, create_database: DatabaseFactory) -> Row:
    def job() -> None:
        with Store(urls.pop()) as store:
            study, objective = open_study(store, ZeroCostObjective(space.distributions))
            run_study(study, Task(objective, make_strategy("grid", space)))

    space, urls = SearchSpace.parse(_GRID), [create_database() for _ in range(3)]
    return name, f"{measure_seconds(job, len(urls)):.2f}"


def compare_tpe(name: str, create_database: DatabaseFactory) -> Row:
    peer_seconds = measure_seconds(lambda: optuna.create_study().optimize(compute_sphere, 200), 2)
    urls = [create_database(), create_database()]
    our_result = measure_seconds(
        lambda: optimize(compute_sphere, n_trials=200, storage=urls.pop()), 2
    )
    return name, f"{peer_seconds:.2f}", f"{our_result:.2f}", f"{our_result / peer_seconds:.2f}x"


def measure_two_workers(create_database: DatabaseFactory, scale: float) -> Row:
    call = partial(optimize, consume_cpu, n_trials=math.ceil(96 * scale))
    one_worker_seconds, two_worker_seconds = (
        measure_seconds(partial(call, storage=create_database(), n_jobs=n_jobs))
        for n_jobs in (1, 2)
    )
    return (
        f"{one_worker_seconds:.1f}",
        f"{two_worker_seconds:.1f}",
        f"{one_worker_seconds / two_worker_seconds:.2f}x",
    )


def measure_many_workers(create_database: DatabaseFactory, scale: float) -> Row:
    workers = math.ceil(32 * scale)
    start_time, budget = time.perf_counter(), workers * 25
    study = optimize(
        sleep_one_second,
        n_trials=budget,
        storage=create_database(),
        n_jobs=workers,
        sampler=RandomSampler(),
    )
    total_seconds, starts = time.perf_counter() - start_time, {}
    for trial in study.trials:
        starts.setdefault(trial.user_attrs["pid"], []).append(trial.datetime_start.timestamp())
    last_start = max(times[0] for times in starts.values())
    steady = ([start for start in times if start >= last_start] for times in starts.values())
    intervals = [late - early for times in steady for early, late in itertools.pairwise(times)]
    return (
        len(starts),
        f"{len(intervals) / sum(intervals):.1%}",
        f"{budget / workers / total_seconds:.1%}",
    )


def measure_claims(name: str, create_database: DatabaseFactory) -> Row:
    """A claim is made under the study's lock, so their rate is the limit for one study."""
    distributions = {name: optuna.distributions.FloatDistribution(0, 1) for name in "abcd"}
    trial = EMPTY_TRIAL._replace(params=dict.fromkeys("abcd", 0.5), distributions=distributions)
    outcome = Outcome(TrialState.COMPLETE, [0.5], {"leaves": 3}, {}, {})
    with Store(create_database()) as store:
        study, _ = open_study(store, run_no_op)
        sessions = [
            study.create_session(WorkerIdentity("worker", "no heartbeat")) for _ in range(32)
        ]
        for session in sessions * 10:
            if session.claim:
                trial_row = session.claim.trial._replace(outcome=outcome, end=session.get_time())
                session.add_results([trial_row])
                session.commit_and_claim()
            session.commit_and_claim(ClaimRequest(trial))
        claim_seconds = sum(session.busy_seconds for session in sessions) / (10 * len(sessions))
    return name, f"{1000 * claim_seconds:.1f}", f"{0.5 / claim_seconds:,.0f}"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    scale = 0.2 if parser.parse_args().quick else 1.0
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    if (binaries := find_binaries()) is None:
        parser.error("PostgreSQL's server binaries (initdb, pg_ctl) are not installed")
    with (
        tempfile.TemporaryDirectory() as directory,
        PostgresServer(binaries, durable=True) as server,
    ):

        def create_sqlite_url() -> str:
            return f"sqlite:///{Path(directory, uuid.uuid4().hex)}"

        databases = [("SQLite", create_sqlite_url), ("PostgreSQL", server.create_database)]
        for _, create_database in databases:
            optimize(run_no_op, n_trials=1, storage=create_database())
        print_table(
            "No-op trials a second",
            ["Database", "stock Optuna", "tuner", "ratio"],
            (compare_no_op_rate(*database, scale) for database in databases),
        )
        print_table(
            "Milliseconds a trial as a study grows",
            ["Database", "Trials", "from 500", f"from {50_000 * scale:,.0f}", "ratio"],
            (row for database in databases for row in measure_cost_by_study_size(*database, scale)),
        )
        print_table(
            "Storing a grid of 7,600 parameter sets",
            ["Database", "s"],
            (measure_grid_storage(*database) for database in databases),
        )
        print_table(
            "200 TPE trials, in seconds",
            ["Database", "stock Optuna in memory", "tuner, stored", "ratio"],
            (compare_tpe(*database) for database in databases),
        )
        print_table(
            "CPU-bound trials on SQLite, the start of new workers included",
            ["1 worker, s", "2 workers, s", "ratio"],
            [measure_two_workers(create_sqlite_url, scale)],
        )
        print_table(
            "One-second sleeping trials on PostgreSQL, as a share of the ideal rate",
            ["Workers", "steady", "with the workers' start"],
            [measure_many_workers(server.create_database, scale)],
        )
        print_table(
            "Cost per claim: time under the study's lock for one trial, among 32 workers",
            ["Database", "ms", "workers on one-second trials at half load"],
            (measure_claims(*database) for database in databases),
        )


if __name__ == "__main__":
    main()

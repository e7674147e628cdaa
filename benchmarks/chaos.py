"""Fault injection: a study on PostgreSQL must store each result exactly once.

A pool of 16 workers with two-second leases runs 10,000 trials of a grid, each sleeping for up to
0.1 s. At seeded points of its progress a busy worker is killed or suspended past its lease (50 in
all), the server is crashed and restarted (3 times), and the pool's parent is killed and run again
(once). Before each of these the stored trials are recorded, and at the end stock Optuna must find
every one unchanged. The exit code is non-zero otherwise.
"""

import multiprocessing
import random
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import optuna
import psutil
from optuna.distributions import IntDistribution

from benchmarks.harness import create_parser, print_table
from benchmarks.objectives import SleepingObjective, sleep_randomly
from tests.postgres import PostgresServer, find_binaries
from tuner import optimize
from tuner.storage import Store, StoredStudy

_LEASE_SECONDS = 2.0
_STUDY_NAME = "chaos"


class FaultInjector:
    def __init__(self, server: PostgresServer, objective: Any, scale: float, seed: int) -> None:
        self._server = server
        self._url = server.create_database()
        self._objective = objective
        self._random = random.Random(seed)
        self._budget, self._worker_count = round(10_000 * scale), round(16 * scale)
        self._faults = self._random.choices(["kill", "stall"], k=round(50 * scale))
        self._faults += ["restart"] * 3 + ["kill the parent"]
        self._random.shuffle(self._faults)
        self._stored_values: dict[int, object] = {}
        self._fault_counts: Counter[str] = Counter()

    def run(self) -> tuple[bool, list[object]]:
        start_time = time.perf_counter()
        with Store(self._url) as store:
            self._start_parent()
            while _STUDY_NAME not in store.list_names():
                time.sleep(0.1)
            study = store.get_study(_STUDY_NAME)
            trial_counts = sorted(
                self._random.sample(range(1, self._budget * 9 // 10), len(self._faults))
            )
            for trial_count, fault in zip(trial_counts, self._faults, strict=True):
                while _count_results(store) < trial_count and self._parent.is_alive():
                    time.sleep(0.1)
                self._record_stored_values(store)
                self._fault_counts[fault] += self._inject_fault(fault, study)
            self._parent.join()
            return self._verify_trials(study.to_optuna().trials, time.perf_counter() - start_time)

    def _start_parent(self) -> None:
        options = {
            "n_trials": self._budget,
            "n_jobs": self._worker_count,
            "storage": self._url,
            "study_name": _STUDY_NAME,
            "sampler": optuna.samplers.RandomSampler(),
            "lease": _LEASE_SECONDS,
        }
        self._parent = multiprocessing.get_context("spawn").Process(
            target=optimize, args=[self._objective], kwargs=options
        )
        self._parent.start()

    def _record_stored_values(self, store: Store) -> None:
        query = "SELECT number, value FROM trials JOIN trial_values USING (trial_id)"
        self._stored_values = (
            dict(store.database.read(lambda transaction: transaction.fetch_rows(query)))
            | self._stored_values
        )

    def _inject_fault(self, fault: str, study: StoredStudy) -> bool:
        if fault == "restart":
            self._server.stop()
            self._server.start()
            return True
        if fault == "kill the parent":
            self._parent.kill()
            self._parent.join()
            self._start_parent()
            return True
        while self._parent.is_alive():
            processes = [
                worker.process.find_process() for worker in study.list_workers() if worker.token
            ]
            with suppress(psutil.NoSuchProcess):
                if running := [
                    process
                    for process in processes
                    if process and process.status() != psutil.STATUS_STOPPED
                ]:
                    (psutil.Process.kill if fault == "kill" else _suspend_past_lease)(
                        self._random.choice(running)
                    )
                    return True
            time.sleep(0.05)
        return False

    def _verify_trials(
        self, trials: list[optuna.trial.FrozenTrial], seconds: float
    ) -> tuple[bool, list[object]]:
        states = Counter(trial.state.name for trial in trials)
        result_count = states["COMPLETE"] + states["FAIL"]
        duplicate_count = len(trials) - len({trial.params.get("x") for trial in trials})
        values = {trial.number: trial.value for trial in trials}
        lost_count = sum(
            values.get(number) != value for number, value in self._stored_values.items()
        )
        is_intact = (result_count, duplicate_count, lost_count, self._parent.exitcode) == (
            self._budget,
            0,
            0,
            0,
        )
        is_intact = is_intact and list(values) == list(range(self._budget))
        faults = [self._fault_counts[fault] for fault in ("kill", "stall", "restart")]
        counts = [result_count, states["FAIL"], duplicate_count, lost_count, states["RUNNING"]]
        return is_intact, [self._worker_count, *faults, *counts, f"{seconds:.0f}"]


def _count_results(store: Store) -> int:
    return store.database.read(
        lambda transaction: transaction.fetch_value("SELECT count(*) FROM trial_values")
    )


def _suspend_past_lease(process: psutil.Process) -> None:
    def resume() -> None:
        with suppress(psutil.NoSuchProcess):
            process.resume()

    process.suspend()
    threading.Timer(1.25 * _LEASE_SECONDS, resume).start()


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--define-by-run", action="store_true", help="in place of the grid")
    options = parser.parse_args()
    if (binaries := find_binaries()) is None:
        parser.error("PostgreSQL's server binaries (initdb, pg_ctl) are not installed")
    objective = (
        sleep_randomly
        if options.define_by_run
        else SleepingObjective({"x": IntDistribution(0, 10**6)})
    )
    with PostgresServer(binaries, durable=True) as server:
        is_intact, row = FaultInjector(
            server, objective, 0.25 if options.quick else 1, options.seed
        ).run()
    header = "Workers,Kills,Stalls,Restarts,Results,Failed,Twice,Lost,Running,s"
    print_table("Chaos on PostgreSQL", header.split(","), [row])
    if not is_intact:
        sys.exit("the study lost or duplicated a result")


if __name__ == "__main__":
    main()

"""The contract of claim and commit, on both databases."""

import pytest
import sqlalchemy as sa

from tests.storage.session_helpers import (
    claim_batch,
    claim_trial,
    commit_results,
    complete_trial,
    create_session,
    execute_sql,
    expire_leases,
    get_states,
    make_row,
    store_trials,
)
from tuner.errors import StorageError
from tuner.storage import Limits, Store, StudyDefinition, StudyDeletedError
from tuner.storage.sql.database import Database
from tuner.storage.trials.rows import RUNNING, read_trials, write_trials
from tuner.storage.trials.trial_index import TrialIndex
from tuner.storage.workers.worker_session import ClaimRequest


def test_claims_never_exceed_budget(open_study):
    study = open_study(budget=5)
    first, second, third = (create_session(study) for _ in range(3))
    assert claim_batch(first, range(3)).size == 3
    assert claim_batch(second, range(10, 20)).size == 2
    assert claim_trial(third, 99) is None

    commit_results(first, [0])  # Releases the rest of the claim.
    assert claim_batch(third, range(20, 30)).size == 2
    commit_results(second, [10, 11])
    commit_results(third, [20, 21])
    assert [(trial.number, trial.params["x"]) for trial in study.get_records()] == list(
        enumerate([0, 10, 11, 20, 21])
    )
    assert study.get_state().stop_reason == "budget"


def test_finished_running_or_batched_parameter_set_is_not_granted(open_study):
    study = open_study()
    store_trials(study, [0])
    claim_trial(create_session(study), 1)
    claim_batch(create_session(study), [2, 3])
    late = create_session(study)
    assert [claim_trial(late, x) for x in range(4)] == [None] * 4
    assert claim_batch(late, range(5)).keys == [make_row(4).key]


def test_claims_get_disjoint_positions_in_random_stream(open_study):
    study = open_study()
    claims = [claim_batch(create_session(study), range(start, start + 3)) for start in (0, 3, 6)]
    assert [claim.position for claim in claims] == [0, 3, 6]


@pytest.mark.parametrize(
    "claim", [lambda session: claim_trial(session, 1), lambda session: claim_batch(session, [1])]
)
def test_result_is_dropped_after_its_claim_is_reassigned(open_study, claim):
    study = open_study(budget=1)
    claim(late := create_session(study))
    expire_leases(study)
    (other := create_session(study)).commit_and_claim()
    [trial] = other.fetch_updates() or [make_row(1)]  # A batch has no rows to requeue.
    other.commit_and_claim(ClaimRequest(trial._replace(outcome=RUNNING)))

    commit_results(late, [1])
    assert (late.dropped_count, get_states(study)) == (1, ["RUNNING"])
    commit_results(other)
    assert get_states(study) == ["COMPLETE"]


def test_unacknowledged_commit_is_not_written_twice(postgres_url, monkeypatch):
    run_once = Database._run_once

    def lose_acknowledgement(*arguments):
        monkeypatch.undo()
        run_once(*arguments)
        raise sa.exc.OperationalError("COMMIT", None, ConnectionResetError())

    with Store(postgres_url) as store:
        study = store.open_study("study", StudyDefinition(), Limits(10))
        claim_batch(session := create_session(study), range(4))
        monkeypatch.setattr(Database, "_run_once", lose_acknowledgement)
        commit_results(session, range(4))
        assert (
            len(study.get_trials()),
            len(session.fetch_updates()),
            session.remaining_budget,
        ) == (
            4,
            4,
            6,
        )


def test_failed_commit_is_rolled_back_and_can_be_retried(open_study):
    study = open_study()
    claim_batch(session := create_session(study), range(3))
    execute_sql(study.store, "ALTER TABLE trial_values RENAME TO elsewhere")
    with pytest.raises(StorageError, match="trial_values"):
        commit_results(session, range(3))
    execute_sql(study.store, "ALTER TABLE elsewhere RENAME TO trial_values")
    assert get_states(study) == []
    session.commit_and_claim()
    assert get_states(study) == ["COMPLETE"] * 3


def test_fetch_updates_returns_each_external_change_once(open_study):
    study, other_study = open_study(), open_study(name="other")
    (reader := create_session(study)).commit_and_claim()
    store_trials(study, range(250))
    store_trials(other_study, range(5))
    claim_trial(running := create_session(study), 250)

    reader.commit_and_claim()
    assert [trial.params["x"] for trial in reader.fetch_updates()] == list(range(251))
    commit_results(running)
    reader.commit_and_claim()
    assert [trial.outcome.values for trial in reader.fetch_updates()] == [[250.0]]
    reader.commit_and_claim()
    assert reader.fetch_updates() == []


@pytest.mark.parametrize("is_analyzed", [False, True])
def test_postgres_rows_read_are_independent_of_study_size(postgres_url, is_analyzed):
    def count_rows_read(step):
        def read_counter(transaction):
            return transaction.fetch_value(
                """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
                WHERE relnamespace = 'public'::regnamespace"""
            )

        def measure(transaction):
            before = read_counter(transaction)
            step(transaction)
            return read_counter(transaction) - before

        return store.database.write(measure)

    with Store(postgres_url) as store:
        study = store.open_study("study", StudyDefinition(), Limits())
        for x in range(12):  # Enough for the server to cache plans for small tables.
            store_trials(study, [x])
            study.get_trials()
            if is_analyzed and x == 0:
                execute_sql(store, "ANALYZE")
        store_trials(study, range(100, 1100))
        trial_index = TrialIndex(study.key)
        assert 1000 < count_rows_read(trial_index.refresh) < 10_000
        assert count_rows_read(trial_index.refresh) < 100
        assert count_rows_read(lambda transaction: read_trials(transaction, study.key, [500])) < 100
        late = complete_trial(make_row(0))._replace(id=5000, number=1012)
        assert (
            count_rows_read(
                lambda transaction: write_trials(transaction, study.key, [late], replace=False)
            )
            < 100
        )


def test_study_is_not_exhausted_while_a_claim_is_pending(open_study):
    study = open_study()
    claim_trial(busy := create_session(study), 0)
    (idle := create_session(study)).commit_and_claim()
    idle.commit_and_claim(stop_reason="exhausted")
    commit_results(busy)
    idle.commit_and_claim(stop_reason="exhausted")  # Proposed before that result was read.
    assert study.get_state().stop_reason is None
    idle.commit_and_claim(stop_reason="exhausted")
    assert study.get_state().stop_reason == "exhausted"


def test_stopped_study_accepts_results_but_grants_no_claims(open_study):
    study = open_study()
    claim_trial(session := create_session(study), 0)
    study.stop()
    commit_results(session)
    assert (claim_trial(session, 1), get_states(study)) == (None, ["COMPLETE"])


def test_claim_on_deleted_study_does_not_write_to_recreated_study(open_study):
    claim_trial(session := create_session(study := open_study()), 0)
    study.delete()
    successor = open_study()
    with pytest.raises(StudyDeletedError):
        commit_results(session)
    assert (successor.get_trials(), successor.list_workers()) == ([], [])


def test_remote_worker_keeps_its_claim_until_lease_expires(open_study):
    study = open_study()
    claim_trial(create_session(study), 0)
    execute_sql(
        study.store,
        "UPDATE tuner_workers SET host = 'remote', pid_space = 'remote', pid = 99999999",
    )
    if study.store.database_url.is_sqlite:
        for step in (open_study, create_session(study).commit_and_claim):
            with pytest.raises(StorageError, match=r"'remote'.*PostgreSQL"):
                step()
    else:
        create_session(study).commit_and_claim()
    assert get_states(study) == ["RUNNING"]
    expire_leases(study)
    create_session(study).commit_and_claim()
    assert get_states(study) == ["WAITING"]


def test_containers_on_one_machine_may_share_a_database(open_study, monkeypatch):
    monkeypatch.setattr("tuner.storage.workers.process_identity._get_pid_space", lambda: "boot/1")
    claim_trial(create_session(study := open_study()), 0)
    execute_sql(
        study.store,
        "UPDATE tuner_workers SET host = 'container', pid_space = 'boot/2', pid = 99999999",
    )
    assert claim_trial(create_session(study), 1)
    assert get_states(study) == ["RUNNING"] * 2


def test_pid_reuse_does_not_keep_dead_workers_claim(open_study):
    claim_trial(create_session(study := open_study()), 0)
    execute_sql(study.store, "UPDATE tuner_workers SET born = born - 100")
    create_session(study).commit_and_claim()
    assert get_states(study) == ["WAITING"]


def test_results_are_read_only_and_cleared_by_commit(open_study):
    claim_batch(session := create_session(study := open_study()), [1, 2])
    for x in (1, 2):
        session.add_results([complete_trial(make_row(x))])
    with pytest.raises(AttributeError):
        session.results = []
    session.commit_and_claim()
    assert (session.results, get_states(study)) == ([], ["COMPLETE"] * 2)


def test_a_queued_trial_that_another_worker_claimed_and_released_is_read_again(open_study):
    study = open_study()
    study.to_optuna().enqueue_trial({"x": 7})
    observer, other = create_session(study), create_session(study)
    for session in (observer, other):
        session.commit_and_claim()
        (queued,) = session.fetch_updates()
    claimed = make_row(7)._replace(id=queued.id, number=queued.number)
    other.commit_and_claim(ClaimRequest(claimed, keys=[claimed.key]))
    other.close()
    observer.commit_and_claim(ClaimRequest(queued._replace(outcome=RUNNING)))
    assert observer.claim is None
    assert [trial.key for trial in observer.fetch_updates()] == [claimed.key]

"""The contract of a store and its studies, on both databases."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest

from tests.storage.session_helpers import (
    claim_batch,
    commit_results,
    complete_trial,
    create_session,
    expire_leases,
    make_row,
    store_trials,
)
from tuner.errors import InvalidInputError, NotFoundError, format_with_flags
from tuner.storage import ExperimentConflictError, Limits, Store, StudyDefinition, StudyDeletedError
from tuner.storage.trials.rows import make_failure
from tuner.storage.workers.leases import WorkerIdentity


def count_rows(store):
    def count_in_tables(transaction):
        tables = set(transaction.connection.dialect.get_table_names(transaction.connection))
        versions = {"alembic_version", "tuner_version", "version_info"}
        return sum(
            transaction.fetch_value(f"SELECT count(*) FROM {table}") for table in tables - versions
        )

    return store.database.read(count_in_tables)


def test_names_round_trip_and_unknown_name_gets_suggestion(store, open_study):
    names = ["first", "it's :x {now} 100%s é; --", "x" * 512]
    for name in names:
        open_study(name=name)
    assert store.list_names() == [status.name for status in store.list_statuses()] == names
    with pytest.raises(NotFoundError, match="Did you mean 'first'"):
        store.get_study("frist")


def test_conflicting_definition_changes_nothing(open_study):
    study = open_study(
        3, definition=StudyDefinition(fingerprint={"metric": "auc"}), blobs={"a": b"1"}
    )
    with pytest.raises(ExperimentConflictError, match="metric was auc, now accuracy"):
        open_study(
            9, definition=StudyDefinition(fingerprint={"metric": "accuracy"}), blobs={"a": b"2"}
        )
    assert (study.get_state().budget, study.get_blob("a")) == (3, b"1")


def test_blobs_of_any_size_round_trip(open_study, monkeypatch):
    monkeypatch.setattr("tuner.storage.blobs._PART_BYTES", 100)
    blobs = {"empty": b"", "exact": bytes(200), "long": bytes(range(256)) * 9}
    study = open_study(blobs=blobs)
    assert {name: study.get_blob(name) for name in blobs} == blobs
    study.put_blobs({"long": b"shorter"})
    assert (study.get_blob("long"), study.get_blob("absent")) == (b"shorter", None)


def test_set_default_system_attr_keeps_first_value(open_study):
    study = open_study()
    assert [study.set_default_system_attr("code", value) for value in ((1, 2), "later")] == [
        [1, 2]
    ] * 2


def test_one_finalizer_stores_result_and_larger_budget_invalidates_it(store, open_study):
    study = open_study(2, submitted=True)
    first, second = WorkerIdentity("finisher", "nobody"), WorkerIdentity("finisher", "nobody")
    assert study.claim_finalization(first) == "open"
    store_trials(study, [0, 1])
    assert [study.claim_finalization(identity) for identity in (first, second)] == [
        "granted",
        "busy",
    ]
    expire_leases(study)
    assert study.claim_finalization(second) == "granted"
    assert not study.commit_result(first, {"model": b"late"})
    assert study.commit_result(second, {"model": b"current"})

    open_study(2)
    assert (study.claim_finalization(first), study.get_blob("model")) == ("done", b"current")
    assert store.list_unfinished() == []
    open_study(3)
    assert (study.claim_finalization(first), study.get_blob("model")) == ("open", None)
    assert [unfinished.key for unfinished in store.list_unfinished()] == [study.key]


def test_result_computed_before_reopening_is_not_stored(open_study):
    store_trials(study := open_study(1), [0])
    study.claim_finalization(identity := WorkerIdentity("finisher", "nobody"))
    open_study(2)
    assert not study.commit_result(identity, {"model": b"stale"})


def test_status_reports_each_stage(open_study):
    study = open_study(4, definition=StudyDefinition(("maximize",), metric_names=("auc",)))
    assert (study.get_status().state, study.get_status().best_value) == ("waiting", None)
    claim_batch(session := create_session(study), range(4))
    assert (study.get_status().state, study.get_status().running) == ("running", 4)
    commit_results(session, [1, 7, 3])
    claim_batch(session, [0])
    session.add_results([make_row(0)._replace(outcome=make_failure("boom"))])
    session.close()

    status = study.get_status()
    assert (status.state, status.ending, status.workers) == ("ended", "budget", ())
    assert (status.complete, status.metric, status.best_value) == (3, "auc", 7)
    assert status.failures == ((3, "boom"),)


def test_delete_removes_all_rows_of_only_that_study(store, open_study):
    store_trials(other := open_study(name="other"), [1])
    before = count_rows(store)
    store_trials(study := open_study(blobs={"table": b"data"}), range(3))
    claim_batch(create_session(study), [5, 6])
    study.delete()
    assert (count_rows(store), len(other.get_records())) == (before, 1)
    with pytest.raises(StudyDeletedError):
        study.get_status()


def test_rows_orphaned_by_optuna_are_deleted_with_next_study(store, open_study):
    store_trials(open_study(blobs={"table": b"data"}), [1])
    optuna.delete_study(study_name="study", storage=store.make_optuna_storage())
    assert store.list_names() == []
    open_study(name="next").delete()
    assert count_rows(store) == 0


def test_study_copied_by_optuna_keeps_definition_and_is_independent(store, open_study):
    definition = StudyDefinition(fingerprint={"metric": "auc"})
    store_trials(original := open_study(definition=definition), [1])
    storage = store.make_optuna_storage()
    optuna.copy_study(
        from_study_name="study", from_storage=storage, to_storage=storage, to_study_name="copy"
    )
    with pytest.raises(ExperimentConflictError):
        open_study(name="copy")
    store_trials(copy := open_study(name="copy", definition=definition), [2])
    assert (copy.seed, len(copy.get_records()), len(original.get_records())) == (
        original.seed,
        2,
        1,
    )


def test_snapshot_is_usable_after_study_is_deleted(open_study):
    store_trials(study := open_study(), [4, 2])
    pickled = pickle.dumps(study.take_snapshot())
    study.delete()
    assert pickle.loads(pickled).to_optuna().best_trial.number == 1


def test_reading_empty_database_creates_no_tables(postgres_url):
    with Store(postgres_url, create=False) as watcher:
        assert watcher.list_statuses() == []
        count = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"
        assert watcher.database.read(lambda transaction: transaction.fetch_value(count)) == 0


def test_threads_can_create_databases_concurrently():
    def create_store(_):
        with Store.create_temporary() as store:
            return store.list_names()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(create_store, range(16))) == [[]] * 16


def test_unfinished_study_reports_live_workers_and_stop(store, open_study):
    claim_batch(create_session(study := open_study()), [1])
    assert store.list_unfinished() == []
    [unfinished] = store.list_unfinished("study")
    assert (unfinished.key, unfinished.worker_count, unfinished.has_ended) == (study.key, 1, False)
    assert [stored.key for stored in store.list_by_heartbeat("nobody")] == [study.key]
    assert store.list_by_heartbeat("other") == []

    study.stop()
    expire_leases(study)
    [unfinished] = store.list_unfinished("study")
    assert (unfinished.worker_count, unfinished.has_ended) == (0, True)


def test_best_value_excludes_infeasible_trials(open_study):
    claim_batch(session := create_session(study := open_study()), [1, 2, 3])
    infeasible, *feasible = (complete_trial(make_row(x)) for x in (1, 2, 3))
    session.add_results([infeasible._replace(system_attrs={"constraints": [0.5]}), *feasible])
    session.close()
    assert study.get_status().best_value == 2


def test_invalid_limit_error_names_its_option():
    with pytest.raises(InvalidInputError, match="trial_timeout must be") as error_info:
        Limits(trial_timeout=0)
    assert error_info.value.field == "trial_timeout"
    assert format_with_flags(error_info.value).startswith("--trial-timeout must be")

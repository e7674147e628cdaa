"""A study continues when the host name changes or the clock steps. Both are simulated."""

import sys
from types import SimpleNamespace

import psutil
import pytest

from tests.storage.session_helpers import (
    claim_trial,
    commit_results,
    create_session,
    execute_sql,
    get_states,
)
from tuner.runner.processes.heartbeat import _ClaimTimer, _is_running
from tuner.storage import Limits, Store, StoredStudy, StudyDefinition
from tuner.storage.sql import database
from tuner.storage.workers import process_identity
from tuner.storage.workers.process_identity import ProcessIdentity


@pytest.fixture(params=["linux", "darwin"])
def operating_system(request, monkeypatch):
    if request.param == "darwin":
        monkeypatch.setattr(process_identity, "sys", SimpleNamespace(platform="darwin"))
        monkeypatch.setattr(process_identity, "_MACOS_BOOT_ID_COMMAND", ["echo", "5F2A-BOOT"])
    process_identity._get_pid_space.cache_clear()
    yield
    process_identity._get_pid_space.cache_clear()


def test_study_continues_after_the_host_name_changes(open_study, operating_system, monkeypatch):
    claim_trial(first := create_session(study := open_study()), 0)
    original = ProcessIdentity.from_current_process()
    monkeypatch.setattr("socket.gethostname", lambda: "renamed")

    assert original.shares_this_machine
    assert [_is_running(worker) for worker in study.list_workers()] == [True]
    assert claim_trial(create_session(open_study()), 1)
    commit_results(first)
    assert get_states(study) == ["COMPLETE", "RUNNING"]


def test_only_sqlite_treats_another_host_name_with_this_boot_id_as_local(open_study):
    claim_trial(create_session(study := open_study()), 0)
    execute_sql(study.store, "UPDATE tuner_workers SET host = 'other', pid = 99999999")
    create_session(study).commit_and_claim()
    assert get_states(study) == ["WAITING" if study.store.database_url.is_sqlite else "RUNNING"]


def test_process_is_found_after_boot_time_changes(monkeypatch):
    current, boot_time = ProcessIdentity.from_current_process(), psutil.boot_time()
    monkeypatch.setattr(psutil, "boot_time", lambda: boot_time + 3600)
    assert current.find_process() is not None


@pytest.fixture
def step_clock(monkeypatch):
    build_statement = database._build_text

    def step_clock(seconds):
        def build_shifted_statement(text, is_sqlite):
            return build_statement(text.replace("{now}", f"({{now}} + {seconds})"), is_sqlite)

        monkeypatch.setattr(database, "_build_text", build_shifted_statement)

    return step_clock


@pytest.mark.parametrize("seconds", [86_400, -86_400])
def test_clock_step_changes_neither_leases_nor_the_timeout(store, step_clock, seconds):
    study = store.open_study("study", StudyDefinition(), Limits(timeout=3600))
    with Store(store.database_url) as other_store:
        first, second = create_session(study), create_session(StoredStudy(other_store, study.key))
        claim_trial(first, 0), claim_trial(second, 1)
        step_clock(seconds)
        commit_results(first), commit_results(second)

        assert (first.dropped_count, second.dropped_count) == (0, 0)
        assert get_states(study) == ["COMPLETE"] * 2
        assert study.get_state().stop_reason is None
        assert study.get_state().seconds_left == pytest.approx(3600, abs=600)
        lease_age = "SELECT max(abs({now} - renewed)) FROM tuner_workers"
        assert store.database.read(lambda transaction: transaction.fetch_value(lease_age)) < 600


@pytest.mark.parametrize("seconds", [86_400, -86_400])
def test_clock_step_does_not_change_the_age_of_a_trial(monkeypatch, seconds):
    clock, timer = SimpleNamespace(monotonic=lambda: 100), _ClaimTimer()
    monkeypatch.setattr(sys.modules[_ClaimTimer.__module__], "time", clock)
    timer.start_poll()
    assert timer.get_age(SimpleNamespace(token="old", claim_age=7)) == 7

    clock.monotonic = lambda: 101
    timer.start_poll()
    assert timer.get_age(SimpleNamespace(token="old", claim_age=8 + seconds)) == 8
    assert 0 <= timer.get_age(SimpleNamespace(token="new", claim_age=0.5 + seconds)) <= 1

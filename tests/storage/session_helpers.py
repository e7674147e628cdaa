"""Helpers that drive a `WorkerSession` one transaction at a time."""

from optuna.distributions import IntDistribution
from optuna.trial import TrialState

from tuner.storage.trials.rows import RUNNING, TrialRow
from tuner.storage.workers.leases import WorkerIdentity
from tuner.storage.workers.worker_session import ClaimRequest
from tuner.trials import Outcome, make_params_key

SPACE = {"x": IntDistribution(0, 10**6)}


def make_row(x):
    return TrialRow({"x": x}, SPACE, RUNNING, key=make_params_key({"x": x}))


def complete_trial(trial):
    outcome = Outcome(TrialState.COMPLETE, [float(trial.params["x"])], {}, {}, {})
    return trial._replace(outcome=outcome, start=1e9, end=1e9 + 1)


def create_session(study):
    return study.create_session(WorkerIdentity("worker", "nobody"))


def claim_trial(session, x):
    session.commit_and_claim(ClaimRequest(make_row(x), keys=[make_row(x).key]))
    return session.claim


def claim_batch(session, x_values):
    session.commit_and_claim(
        ClaimRequest(size=len(x_values), keys=[make_row(x).key for x in x_values])
    )
    return session.claim


def commit_results(session, x_values=()):
    trials = [session.claim.trial] if session.claim.trial else map(make_row, x_values)
    session.add_results([complete_trial(trial) for trial in trials])
    session.commit_and_claim()


def store_trials(study, x_values):
    claim_batch(session := create_session(study), x_values)
    commit_results(session, x_values)
    session.close()


def execute_sql(store, statement, **parameters):
    store.database.write(lambda transaction: transaction.execute(statement, **parameters))


def expire_leases(study):
    """Expire every lease, also when it is measured from the server's start time."""
    execute_sql(study.store, "UPDATE tuner_workers SET lease = -1")


def get_states(study):
    return [trial.outcome.state.name for trial in study.get_trials()]

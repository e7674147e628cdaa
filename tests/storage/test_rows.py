"""Storage of a trial's details, such as its fold scores."""

import optuna

from tests.storage.session_helpers import claim_batch, complete_trial, create_session, make_row
from tuner.storage import Limits, Store, StudyDefinition


def test_copy_study_keeps_the_details_of_slow_trials(storage_url):
    details = {"scores": [0.25, 0.5]}
    slow, fast = (complete_trial(make_row(x)) for x in (1, 2))
    trials = [slow, fast._replace(end=fast.start + 0.001)]
    with Store(storage_url) as store:
        study = store.open_study("source", StudyDefinition(), Limits())
        claim_batch(session := create_session(study), [1, 2])
        session.add_results(
            [trial._replace(outcome=trial.outcome._replace(details=details)) for trial in trials]
        )
        session.close()
        storage = store.make_optuna_storage()
        optuna.copy_study(
            from_study_name="source", from_storage=storage, to_storage=storage, to_study_name="copy"
        )
        storage.engine.dispose()

        source_trials = store.get_study("source").get_trials()
        copied_trials = store.open_study("copy", StudyDefinition(), Limits()).get_trials()

    assert [(trial.outcome.details, trial.system_attrs) for trial in source_trials] == [
        (details, {})
    ] * 2
    assert [trial.outcome.details for trial in copied_trials] == [details, {}]

"""Reading and migrating the stored definition of a study, on both databases."""

from optuna.distributions import CategoricalDistribution

from tests.storage.session_helpers import complete_trial, create_session, make_row, store_trials
from tuner.identity import EXPERIMENT
from tuner.storage import StudyDefinition
from tuner.storage.attributes import advance_counter
from tuner.storage.identity import list_default_names, read_identity


def test_identity_reads_finished_trials(store, open_study):
    study = open_study()
    assert read_identity(store.database, "absent") is None
    assert not read_identity(store.database, "study").has_complete_trial(store.database)
    store_trials(study, [3, 1])

    identity = read_identity(store.database, "study")
    records = identity.read_records(store.database, StudyDefinition())
    assert [record.params for record in records] == [{"x": 3}, {"x": 1}]
    assert identity.has_complete_trial(store.database)


def test_default_names_are_listed_newest_first(store, open_study):
    for name in ("iris-0123abcd", "iris-99999999", "iris-0123abcd-2"):
        open_study(name=name)
    names = list_default_names(store.database, "iris-0123abcd")
    assert names == ["iris-0123abcd-2", "iris-0123abcd"]


def test_migration_relabels_the_choices_of_only_that_study(store, open_study):
    old, new = "Scaler 0123456789abcdef", "Scaler fedcba98"
    trial = complete_trial(make_row(0))._replace(
        params={"x": old}, distributions={"x": CategoricalDistribution([old])}, key=f'["{old}"]'
    )
    for name in ("study", "other"):
        study = open_study(name=name)
        create_session(study).enqueue_trial(trial)
        study.set_system_attrs({EXPERIMENT: {"seed": 0, "fingerprint": {"space": old}}})

    distributions = {"x": CategoricalDistribution([new])}
    definition = StudyDefinition(fingerprint={"space": new}, distributions=distributions)
    [migrated] = open_study(definition=definition).get_trials()
    assert (migrated.params, migrated.key) == ({"x": new}, f'["{new}"]')
    assert store.get_study("other").get_trials()[0].params == {"x": old}


def test_counter_advances_only_from_its_previous_value(store, open_study):
    study_id = open_study().key.study_id

    def advance_all(transaction):
        return [advance_counter(transaction, study_id, "step", value) for value in (0, 0, 2, 1)]

    assert store.database.write(advance_all) == [True, False, False, True]

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy import stats
from sklearn.svm import SVC

from tuner.errors import InvalidInputError
from tuner.search.optuna_adapter import suggest_params
from tuner.search.space.search_space import SearchSpace


@pytest.mark.parametrize(
    ("values", "distribution"),
    [
        ([1, 2], CategoricalDistribution([1, 2])),
        (np.array([0.5, 1.5]), CategoricalDistribution([0.5, 1.5])),
        (("a", None, "a"), CategoricalDistribution(["a", None])),
        (range(1, 11), IntDistribution(1, 10)),
        (range(10, 0, -3), IntDistribution(1, 10, step=3)),
        (stats.randint(2, 6), IntDistribution(2, 5)),
        (stats.uniform(1, 2), FloatDistribution(1, 3)),
        (stats.loguniform(0.01, 10), FloatDistribution(0.01, 10, log=True)),
        (FloatDistribution(0, 1, step=0.1), FloatDistribution(0, 1, step=0.1)),
    ],
)
def test_each_form_of_values_becomes_an_optuna_distribution(values, distribution):
    assert SearchSpace.parse({"x": values}).distributions == {"x": distribution}


def test_choices_that_storage_would_change_round_trip():
    choices = [1, 1.0, True, (2, 3), {0: 1, 1: 5}, float("inf"), "(2, 3)", None, SVC(C=3)]
    space = SearchSpace.parse({"x": choices})
    stored = space.distributions["x"].choices
    assert len(set(stored)) == len(choices)
    assert all(value is None or isinstance(value, str) for value in stored)
    decoded = [space.decode({"x": value})["x"] for value in stored]
    assert [(type(choice), choice) for choice in decoded] == [
        (type(choice), choice) for choice in choices
    ]


def test_steps_of_a_tenth_are_exact():
    space = SearchSpace.parse({"x": FloatDistribution(0, 0.3, step=0.1)})
    assert space.get_values("x") == [0, 0.1, 0.2, 0.3]


def test_dicts_may_give_one_parameter_different_values():
    space = SearchSpace.parse([{"C": [1, 2], "kernel": ["linear"]}, {"C": [3], "gamma": [0.1]}])
    assert space.distributions["C"] == CategoricalDistribution([1, 2, 3])
    assert [sorted(branch) for branch in space.branches] == [["C", "kernel"], ["C", "gamma"]]


def test_a_queued_value_may_be_outside_a_range_but_not_outside_the_choices():
    space = SearchSpace.parse({"depth": range(1, 4), "kind": ["a", "b"]})
    assert space.make_proposal({"depth": 9}).distributions == {"depth": IntDistribution(1, 9)}
    with pytest.raises(InvalidInputError, match="kind='c' cannot be queued"):
        space.make_proposal({"kind": "c"})
    with pytest.raises(InvalidInputError, match="Did you mean 'depth'"):
        space.make_proposal({"dept": 2})


def test_the_fingerprint_ignores_range_bounds_but_not_choices():
    def get_fingerprint(**space):
        return SearchSpace.parse(space).get_fingerprint()

    assert get_fingerprint(x=range(5)) == get_fingerprint(x=range(50))
    assert get_fingerprint(x=["a", "b"]) != get_fingerprint(x=["a", "b", "c"])


def test_an_optuna_trial_suggests_every_parameter():
    space = SearchSpace.parse(
        {"depth": range(1, 4), "rate": stats.loguniform(0.1, 1), "w": [{0: 2}]}
    )
    trial = optuna.create_study().ask()
    assert space.decode(suggest_params(trial, space, {}))["w"] == {0: 2}
    assert trial.distributions == space.distributions


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"x": 3}, "Put a single value in a list"),
        ({"x": "gini"}, "Put a single value in a list"),
        ({"x": []}, "has no values"),
        ({"x": range(0)}, "has no values"),
        ("x", "a space is a dict"),
        ([{"x": stats.uniform()}, {"x": ["a"]}], "different kinds"),
    ],
)
def test_a_malformed_space_is_rejected(space, message):
    with pytest.raises(InvalidInputError, match=message):
        SearchSpace.parse(space)

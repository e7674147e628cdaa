"""Run trials of a `DeclaredObjective`: a strategy proposes parameter sets, which it scores."""

from collections.abc import Sequence

from optuna.trial import TrialState

from tuner.errors import hide_passwords
from tuner.runner.batch_sizer import BatchSizer
from tuner.runner.history import StudyHistory
from tuner.runner.processes.signals import raise_if_interrupted
from tuner.runner.sampling import get_constraints_func
from tuner.storage.trials.rows import RUNNING, TrialRow, make_failure
from tuner.storage.workers.process_identity import ProcessIdentity
from tuner.storage.workers.worker_session import Claim, ClaimRequest
from tuner.trials import FAILURE, DeclaredObjective, Outcome, Proposal, Strategy, make_params_key


class BatchExecutor:
    samples_before_claim = True
    first_error: Exception | None = None

    def __init__(
        self,
        objective: DeclaredObjective,
        strategy: Strategy,
        history: StudyHistory,
        sizer: BatchSizer,
    ) -> None:
        self._objective = objective
        self._strategy = strategy
        self._history = history
        self._session = history.session
        self._sizer = sizer
        # The sampler evaluates its constraints in `after_trial`, which a batch does not call.
        self._needs_cache = bool(history.pruner or get_constraints_func(history.sampler))
        self._worker_name = str(ProcessIdentity.from_current_process())
        self._proposals: list[Proposal] = []
        self._known_outcome: Outcome | None = None
        """The outcome of the requested trial, if it needs no evaluation."""

    def create_request(self, size: int) -> ClaimRequest | None:
        """Request up to `size` trials. Return None if no parameter set is available."""
        self._known_outcome = None
        if queued_trial := self._history.next_queued_trial:
            return self._request_queued_trial(queued_trial)
        if self._strategy.is_adaptive or self._needs_cache:
            size = 1
        self._proposals = proposals = self._strategy.propose(self._history, size)
        if not proposals:
            return None
        proposal = proposals[0]
        system_attrs = self._history.pop_sampler_attrs(proposal.params)
        if size > 1:
            return ClaimRequest(size=len(proposals), keys=[proposal.key for proposal in proposals])
        row = TrialRow(proposal.params, proposal.distributions, RUNNING, system_attrs, proposal.key)
        return ClaimRequest(row, keys=[proposal.key])

    def _request_queued_trial(self, trial: TrialRow) -> ClaimRequest | None:
        if trial.key is not None:  # A retry: its parameters are complete.
            return ClaimRequest(trial)
        distributions = self._objective.distributions
        try:
            params = self._history.sample(distributions, 0, trial)
        except (TypeError, ValueError) as error:
            reason = f"the queued parameter set does not fit the search space: {error}"
            self._known_outcome = make_failure(reason)
            return ClaimRequest(trial)
        system_attrs = self._history.pop_sampler_attrs(params)
        trial = trial._replace(
            params=params, distributions=distributions, system_attrs=system_attrs
        )
        key = make_params_key(params)
        if key not in self._history.claimed_keys:
            return ClaimRequest(trial._replace(key=key), keys=[key])
        # Optuna cannot delete a queued trial, so a duplicate gets the earlier outcome.
        if earlier_trial := self._history.find_finished_trial(key):
            self._known_outcome = earlier_trial.outcome
            return ClaimRequest(trial)
        return None

    def run_claim(self, claim: Claim) -> None:
        start = self._session.get_time()
        if claim.trial is not None:
            trial, outcome = self._run_trial(claim.trial)
            self._add_results([trial], [outcome], start)
            return
        granted_keys, deadline = set(claim.keys), start + self._sizer.target_seconds
        trials = [
            TrialRow(proposal.params, proposal.distributions, RUNNING, {}, proposal.key)
            for proposal in self._proposals
            if proposal.key in granted_keys
        ]
        # Trials that share no work are evaluated singly, so that slow ones cannot miss `deadline`.
        for group in [trials] if self._objective.shares_work else ([trial] for trial in trials):
            outcomes = self._objective.evaluate([trial.params for trial in group])
            self._add_results(group, outcomes, start)
            if (start := self._session.get_time()) > deadline:
                break

    def _run_trial(self, row: TrialRow) -> tuple[TrialRow, Outcome]:
        if not (self._needs_cache or self._history.has_cache):
            return row, self._objective.evaluate([row.params])[0]
        trial = self._history.cache.start_trial(row)

        def should_prune(step: int, value: float) -> bool:
            trial.report(value, step)
            return trial.should_prune()

        pruning_callback = should_prune if self._history.pruner is not None else None
        outcome = self._known_outcome or self._objective.evaluate([row.params], pruning_callback)[0]
        trial.update_user_attrs({**outcome.user_attrs, **row.outcome.user_attrs})
        values = outcome.values if outcome.state is TrialState.COMPLETE else None
        self._history.cache.finish_trial(trial, values, outcome.state)
        return row._replace(system_attrs=trial.row.system_attrs), outcome

    def _add_results(
        self, trials: Sequence[TrialRow], outcomes: Sequence[Outcome], start: float
    ) -> None:
        """Add `trials` to the session, dividing the time since `start` equally among them."""
        raise_if_interrupted()
        seconds = (self._session.get_time() - start) / len(trials)
        runner_attrs = {"worker": self._worker_name, "seconds": round(seconds, 6)}
        rows = []
        for trial, outcome in zip(trials, outcomes, strict=True):
            attrs = {**outcome.user_attrs, **trial.outcome.user_attrs, **runner_attrs}
            if FAILURE in attrs:
                attrs[FAILURE] = hide_passwords(attrs[FAILURE])
            # The constructors take half the time of `_replace`, and this loop is hot.
            result = Outcome(
                outcome.state, outcome.values, attrs, outcome.details, outcome.intermediate_values
            )
            row = TrialRow(
                params=trial.params,
                distributions=trial.distributions,
                outcome=result,
                system_attrs=trial.system_attrs,
                key=trial.key,
                start=start,
                end=start + seconds,
                id=trial.id,
                number=trial.number,
            )
            rows.append(row)
            start += seconds
        self._session.add_results(rows)

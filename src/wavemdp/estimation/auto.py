"""The default estimator: fit the sub-chains to the samples, and evaluate the fit exactly."""

from dataclasses import replace

import numpy as np

from wavemdp.core.arguments import CriterionOptions
from wavemdp.core.language.space import Space
from wavemdp.core.log import Log
from wavemdp.core.results import Learned
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import ModelError
from wavemdp.estimation.estimator import Estimator, Problem
from wavemdp.estimation.moments import TransitionMoments
from wavemdp.fitting.fit import Fitter
from wavemdp.fitting.history import History
from wavemdp.fitting.notes import evidence_notes
from wavemdp.fitting.residuals import residual_notes
from wavemdp.solvers.exact import evaluate


class ModelBased(Estimator):
    """Stores every row, so that a result can be resumed; online, only the distinct transitions."""

    model_based = True

    def __init__(
        self,
        problem: Problem,
        *,
        resume: Learned | None = None,
        criterion: str = "discounted",
        horizon: int | None = None,
    ) -> None:
        super().__init__(problem)
        self._criterion = CriterionOptions(
            discount=problem.discount, criterion=criterion, horizon=horizon
        )
        structure = problem.structure
        if problem.policy is None and structure.actions.size > 1:
            structure = Structure(structure.states, Space({}))  # the chain that the actions make
        self._fitter = Fitter(structure)
        self._stored: History | TransitionMoments
        if problem.source is not None:
            self._stored = History(problem.source, problem.budgets, resume)
        elif resume is None:
            self._stored = TransitionMoments(structure.states, problem.forgetting)
        else:
            raise ModelError("An online estimate cannot resume. Pass result.log to extend.")

    def __len__(self) -> int:
        return len(self._stored)

    def add(self, log: Log) -> None:
        self._stored.add(log)

    def result(self, samples: int) -> Learned:
        stored = self._stored
        if isinstance(stored, TransitionMoments):
            return self._evaluated(samples, *stored.weighted_log())
        result = self._evaluated(stored.samples, stored.log, None)
        return replace(result, details={**result.details, **stored.kept()})

    def _evaluated(self, samples: int, log: Log, weights: np.ndarray | None) -> Learned:
        policy = self.problem.policy
        if not self._fitter.structure.actions.names:
            log = replace(log, actions=None)
        fit = self._fitter.fit(log, weights, discount=self.problem.discount)
        solution = evaluate(fit.model, policy, **self._criterion)
        thin = fit.evidence.thin_share(policy)
        gain = {} if solution.gain is None else {"gain": solution.gain}
        ordered = residual_notes(fit, log) if weights is None else []  # weighted rows have no order
        return replace(
            self.problem.result(samples, solution.values, thin_share=thin, **gain),
            policy=policy,
            model=fit.full_model,
            notes=(*fit.notes, *ordered, *evidence_notes(thin, samples)),
        )

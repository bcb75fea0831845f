"""`wavemdp learn`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Annotated

from typer import Option

from wavemdp.cli import options as shared
from wavemdp.cli.fit import By, Encoding, Slot, Time, Where
from wavemdp.cli.output import emit, progress_bars
from wavemdp.cli.runs import open_policy
from wavemdp.cli.sources import CURVE_POINTS, open_source
from wavemdp.core.support.display import prints_to_stderr
from wavemdp.methods import LEARNERS

if TYPE_CHECKING:
    from wavemdp.core.language.model import Model


def learn(
    source: shared.SourceName,
    parameters: shared.Parameters = None,
    method: Annotated[str, Option(help=f"One of {', '.join(LEARNERS)}.")] = "auto",
    samples: shared.Samples = None,
    seed: shared.Seed = 0,
    discount: shared.Discount = None,
    average: shared.Average = False,
    horizon: shared.Horizon = None,
    structure: shared.StructureName = None,
    subject_to: shared.SubjectTo = None,
    baseline: Annotated[
        str | None,
        Option(metavar="FILE", help="The policy that wrote the log: saved, or FILE.py:NAME."),
    ] = None,
    online: Annotated[
        bool, Option("--online", help="Minimise the cost paid while learning.")
    ] = False,
    bins: Annotated[
        str | None,
        Option(
            metavar="N",
            help="Levels of a continuous observation: 8, cuts such as -0.5,0.5, or a list "
            "with either for each coordinate.",
        ),
    ] = None,
    option: shared.MethodOptions = None,
    resume: Annotated[Path | None, Option(metavar="FILE", help="Continue a saved result.")] = None,
    state: shared.StateColumns = None,
    action: shared.ActionColumns = None,
    cost: shared.CostColumns = None,
    by: By = None,
    time: Time = None,
    slot: Slot = None,
    where: Where = None,
    encoding: Encoding = None,
    read: shared.LogOptions = None,
    out: shared.Out = None,
    plot: shared.Plot = None,
    force: shared.Force = False,
    json: shared.Json = False,
) -> None:
    """Learn a policy from samples, and score it where the model is small enough to solve.

    --plot draws the learning curve if there is a score, and otherwise the policy. With --online,
    it draws the regret. With --subject-to, the score is against the best policy that keeps the
    bounds, and the overrun is the largest share by which the learned one passes a bound.
    """
    import wavemdp as wm
    from wavemdp.api import rising_budgets, start

    shared.check_outputs(force, out, plot)
    columns = {"state": state, "action": action, "cost": cost}
    columns |= {"by": by, "time": time, "slot": slot, "where": where, "encoding": encoding}
    asked = shared.criterion(discount, average, horizon)
    opened = open_source(source, shared.settings(parameters), structure, asked, read, **columns)
    criterion, bounds = opened.criterion, shared.bounds(subject_to)
    given = {**shared.method_options(option), **criterion, "structure": opened.structure}
    given |= {"resume": wm.load(resume)} if resume else {}
    given |= {"subject_to": bounds or None, "online": online}
    given |= {"baseline": baseline and open_policy(baseline), "bins": bins and shared.literal(bins)}
    truth = None if bounds else opened.truth  # its optimum may break the bounds
    curve = plot and truth and not online
    budgets = rising_budgets(opened.source, samples, CURVE_POINTS if curve else 1)
    simulated = isinstance(opened.source, wm.Model)
    with progress_bars(), prints_to_stderr(), _saving_samples(out, simulated):
        scores = {}
        run = start(opened.source, budgets, method, seed, given)
        for budget, result in zip(budgets, run.results, strict=True):
            if out and budget == budgets[-1]:
                result.save(out)
            if truth:
                scores[result.samples] = wm.score(truth, result, **criterion)
        facts = result.summary() | {"seed": seed}
        if truth:
            myopic = wm.score(truth, wm.solve(truth, discount=0), **criterion)
            facts |= asdict(scores[result.samples]) | {"myopic": asdict(myopic)}
        elif opened.truth:
            from wavemdp.experiments.scoring import Scorer
            from wavemdp.experiments.terms import Terms

            facts |= Scorer(opened.truth, Terms(criterion), [bounds], with_metrics=False)(result)
    if online:
        facts["mean_cost_paid"] = float(result.details["paid"].mean())
    if plot:
        if online:
            figure = wm.plots.regret_curve(result, _least_cost(truth))
        elif scores:
            figure = wm.plots.score_curve(scores, method, myopic)
        elif isinstance(result.policy, wm.Policy):
            figure = wm.plots.policy_map(result)
        else:
            figure = wm.plots.priorities(result)
        wm.plots.save(figure, plot)
    emit(facts | {"found": result.notes}, json)


def _least_cost(model: "Model | None") -> float | None:
    """The optimal cost per slot, where there is a model whose episodes never end."""
    import wavemdp as wm

    if model is None or model.network.can_stop:
        return None
    return model.network.sign * wm.solve(model, criterion="average").achieved


@contextmanager
def _saving_samples(out: Path | None, simulated: bool) -> Iterator[None]:
    """If an error carries an environment's samples, write them to a new file, beside `out`."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if not simulated and (log := getattr(error, "log", None)):
            folder = out.parent if out else None
            with NamedTemporaryFile(prefix="samples-", suffix=".wm", dir=folder) as unused:
                path = unused.name
            log.save(path)
            print(
                f"The {len(log):,} samples taken are in {path}. Go on with --resume.",
                file=sys.stderr,
            )
        raise

"""`Agent`: the online learner, inside a loop of the user's own."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from wavemdp.core.arguments import Seed, generator, resolve_discount
from wavemdp.core.arrays import spelled_out
from wavemdp.core.language.model import Model
from wavemdp.core.log import Log
from wavemdp.core.policies.policy import action_value
from wavemdp.core.results import Learned
from wavemdp.core.source import REMEMBERED, Indices, Source, Step
from wavemdp.core.structure import Structure
from wavemdp.core.support import storage
from wavemdp.core.support.errors import DataError, ModelError, brief, number
from wavemdp.core.support.files import PathLike
from wavemdp.fitting.history import FEWEST_SAMPLES, History
from wavemdp.learning.model_based.size import needs_parts
from wavemdp.learning.online.learner import OnlineLearner, check_criterion

if TYPE_CHECKING:
    from gymnasium import Env

    from wavemdp.gym.bins import Bins
    from wavemdp.gym.interface import Interface

_KEYWORDS = "reached", "terminated", "truncated"  # those of `observe` that may be left out
_MISSPELT = 0.85  # a name that is this similar to a keyword is a letter or two from it


@storage.saved("agent")
class Agent:
    """Learns while the network runs, and keeps down the cost that it pays meanwhile.

    `structure` describes the network. Of a `Model` the agent sees what is possible, but no
    probability or cost value. Of an environment it sees the spaces, and never steps it; `bins`
    then says how to cut continuous observations into levels, as in `learn`. `discount` and
    `criterion` say which policy `result` should return. `resume` is an earlier result, or a log,
    to begin from. With the same `seed` and the same slots, the agent takes the same actions.

    >>> import wavemdp as wm
    >>> agent = wm.Agent(wm.models.multi_access(transmitters=1), seed=0)
    >>> agent.act(buffer_0=3, channel_0=1) in (0, 1)
    True
    >>> agent.observe(cost=0.4, airtime=1)
    """

    def __init__(
        self,
        structure: "Model | Env | Interface",
        *,
        discount: float | None = None,
        criterion: str = "discounted",
        bins: "Bins | None" = None,
        resume: Learned | Log | None = None,
        seed: Seed = None,
    ) -> None:
        self._model, self._interface = None, None
        if isinstance(structure, Model):
            if bins is not None:
                raise ModelError("bins= applies to an environment.")
            structure.network.check_supported("Agent")
            self._model, shape = structure.frozen(), Structure.of(structure)
        else:
            self._interface = interface = _interface_of(structure, bins, resume)
            shape = Structure(interface.observations.space, interface.actions.space)
        by_parts = needs_parts(shape, None if self._model is None else self._model.network)
        self._discount = resolve_discount(
            {"discount": discount, "criterion": criterion}, structure, resume
        )
        check_criterion(self._discount, criterion, by_parts)
        self._criterion, self._rng = criterion, generator(seed)
        self._source = _Told(shape, self._model is None or self._model.rewards)
        self._history = History(self._source, [FEWEST_SAMPLES], resume)
        self._learner = OnlineLearner(
            self._source, self._history, self._discount, self._rng, by_parts
        )
        self._chosen: tuple[Indices, Indices] | None = None  # a state and action, until observed
        self._paid: tuple[Indices, Indices, tuple[float, ...]] | None = None  # until the next state
        self._states: dict[tuple[object, ...], Indices] = {}
        self._actions: dict[Indices, Any] = {}

    def act(
        self, observation: object = None, mask: ArrayLike | None = None, /, **state: object
    ) -> Any:
        """This slot's action, from the state's values: a dict for several action variables.

        An agent made from an environment also takes an observation, and then answers in the
        environment's format. A `mask` after it has a flag for each joint action that is allowed.
        """
        if self._chosen is not None:
            raise ModelError("Call observe with the last slot's cost, before the next act.")
        source, interface = self._source, None if observation is None else self._interface
        if observation is not None and (interface is None or state):
            raise ModelError(
                "Give the state by name, as in act(queue=3), or else an environment's observation."
            )
        indices = self._read(state if interface is None else observation, interface is None)
        source.enter(indices, mask)
        self._finish(indices, False, False)
        action = self._learner.choose(indices)
        self._chosen = indices, action
        if interface is not None:
            return interface.actions.write(action)
        if (value := self._actions.get(action)) is None:
            value = action_value(source.structure.actions, np.array(action, np.int64))
            if len(self._actions) < REMEMBERED // (1 + len(action)):
                self._actions[action] = value
        return dict(value) if isinstance(value, dict) else value

    def observe(
        self,
        cost: float | None = None,
        *,
        reward: float | None = None,
        reached: object = None,
        terminated: bool = False,
        truncated: bool = False,
        **metrics: float,
    ) -> None:
        """Take note of the slot's total `cost`, or else its `reward`, and of any other metrics.

        The next `act` shows where the slot led. If an episode ends there, give that state here as
        `reached`: a dict of values, or an observation. Only `terminated` ends the sum of the costs.
        """
        if self._chosen is None:
            raise ModelError("Call act first: observe tells the cost of the action that it chose.")
        if (cost is None) == (reward is None):
            raise ModelError("Give the slot's cost= or its reward=, and not both.")
        if (terminated or truncated) and reached is None:
            raise ModelError("At the end of an episode, give the last state as reached=.")
        total = _finite("cost", cost) if reward is None else -_finite("reward", reward)
        measured = {_metric(name): _finite(name, each) for name, each in metrics.items()}
        last = None if reached is None else self._read(reached, self._interface is None, terminated)
        source = self._source
        if not source.samples and self._paid is None:
            source.metrics = tuple(measured)
        measures = total, *(measured.get(name, math.nan) for name in source.metrics)
        self._paid, self._chosen = (*self._chosen, measures), None
        if last is not None:
            self._finish(last, bool(terminated), bool(truncated))

    @property
    def samples(self) -> int:
        """The slots whose next state is known, those of earlier runs included."""
        return self._history.samples

    @property
    def log(self) -> Log:
        """Those slots, as a log."""
        if not len(self._learner):
            raise DataError("The agent has not seen a whole slot yet.")
        return self._learner.log()

    def result(self) -> Learned:
        """The best policy by the samples so far, as `learn` returns it. The agent can go on."""
        if len(self._learner) < FEWEST_SAMPLES:
            raise DataError(f"{len(self._learner)} slots are too few to say anything.")
        result = self._learner.result(criterion=self._criterion)
        formats = {} if self._interface is None else {"interface": self._interface}
        return replace(result, details={**result.details, **formats})

    def save(self, path: PathLike) -> None:
        """Write the agent to a file. `wavemdp.load` gives one that goes on with the next `act`."""
        storage.write(self, path)

    def to_file(self) -> dict[str, object]:
        """What was seen. A slot in progress is left out, since the next may come much later."""
        masks = self._source.masks
        return {
            "structure": self._interface or self._model,
            "discount": self._discount,
            "criterion": self._criterion,
            "log": self.log if len(self._learner) else None,
            "masks": [np.array(list(masks)), np.array(list(masks.values()))],
            "seed": int(self._rng.spawn(1)[0].integers(1 << 63)),
        }

    @classmethod
    def from_file(cls, log: Log | None, masks: list[np.ndarray], **given: Any) -> "Agent":
        """The agent that `to_file` describes."""
        agent = cls(resume=log, **given)
        agent._source.masks.update(zip(masks[0].tolist(), masks[1], strict=True))
        return agent

    def __repr__(self) -> str:
        return f"<Agent after {self.samples:,} slots, for {self._source.structure.actions}>"

    def _read(self, given: Any, by_name: bool, final: bool = False) -> Indices:
        """The value indices of a state. The `final` one of an episode need not be valid."""
        states = self._source.structure.states
        if not by_name and self._interface is not None:
            from wavemdp.gym.interface import UNREADABLE

            try:
                return self._interface.observations.read(given)
            except UNREADABLE:
                raise DataError(f"{given!r:.200} is no observation of {states}.") from None
        if not isinstance(given, Mapping):
            raise ModelError(f"reached must be a dict of the state's values, not {brief(given)}.")
        try:
            return self._states[key := (*given, *given.values())]
        except (KeyError, TypeError) as error:  # the values of copies are lists, which make no key
            space = replace(states, valid=()) if final else states
            indices = tuple(space.encode(spelled_out(states, given)).tolist())
            if (
                isinstance(error, KeyError)
                and not final
                and len(self._states) < REMEMBERED // len(key)
            ):
                self._states[key] = indices
            return indices

    def _finish(self, reached: Indices, terminated: bool, truncated: bool) -> None:
        if self._paid is not None:
            self._learner.record(Step(*self._paid, reached, terminated, truncated))
            self._source.samples, self._paid = self._source.samples + 1, None


class _Told(Source):
    """The user's own network. It is told of each state, and cannot be asked for samples."""

    _mask: np.ndarray | None

    def enter(self, state: Indices, given: ArrayLike | None) -> None:
        """Make a state the current one, with the joint actions that it allows, if shown."""
        self._state, self._mask = state, None
        if given is not None:
            self._mask = mask = np.ravel(given) != 0
            if len(mask) != len(self.joint_actions) or not mask.any():
                raise DataError(
                    f"A mask needs {len(self.joint_actions):,} flags, one for each joint action, "
                    f"and must allow some. This is {brief(given)}."
                )
            number = self.state_number(state)
            always = mask & self.masks.get(number, True)
            self.masks[number] = always if always.any() else mask

    @property
    def state(self) -> Indices:
        return self._state

    def allowed(self) -> np.ndarray:
        return super().allowed() if self._mask is None else self._mask

    def _refuse(self, *given: object, **options: object) -> NoReturn:
        raise ModelError("An agent gets its samples through act and observe.")

    step = restart = collect = drive = _refuse


@lru_cache
def _metric(name: str) -> str:
    """A metric's name. A misspelt keyword must not pass for one, or an episode would never end."""
    if meant := difflib.get_close_matches(name, _KEYWORDS, 1, _MISSPELT):
        raise ModelError(f"Did you mean {meant[0]}= for {name}=? If not, rename the metric.")
    return name


def _finite(name: str, value: Any) -> float:
    if type(value) is float and math.isfinite(value):  # the usual case, which is quick
        return value
    return number(name, float(value) if isinstance(value, bool | np.bool_) else value)


def _interface_of(env: "Env | Interface", bins: "Bins | None", resume: object) -> "Interface":
    import gymnasium

    from wavemdp.gym.interface import Interface

    if isinstance(env, Interface):
        return env
    if not isinstance(env, gymnasium.Env):
        raise ModelError(f"An agent takes a Model or a gymnasium.Env, not {brief(env)}.")
    return Interface.of(env, None, bins, resume=resume)

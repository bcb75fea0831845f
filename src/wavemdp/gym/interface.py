"""Translating an environment's observations and actions to value indices, and back."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from operator import call
from typing import TYPE_CHECKING, Any

import numpy as np

from wavemdp.core.language.space import Space, Values
from wavemdp.core.policies.policy import BasePolicy
from wavemdp.core.source import REMEMBERED, Indices
from wavemdp.core.structure import Structure
from wavemdp.core.support.errors import DataError, ModelError, whole
from wavemdp.core.support.storage import saved
from wavemdp.gym import spaces
from wavemdp.gym.bins import Bins, Cuts, action_values, chosen_cuts, requested
from wavemdp.gym.masks import EACH

if TYPE_CHECKING:
    from gymnasium import Env

UNREADABLE = LookupError, OverflowError, TypeError, ValueError  # what `Translator.read` raises


@saved("translator")
@dataclass(frozen=True, eq=False)
class Translator:
    """Turns the elements of a Gymnasium space into value indices of `space`, and back.

    `theirs` has a variable for each coordinate of an element, which is its level if it has `cuts`.
    A structure's variables may stand in for them as `space`: matched by name and value, by
    position, or as the digits of one flat number.
    """

    template: spaces.Template
    theirs: Space
    space: Space
    cuts: Mapping[str, Cuts]

    def __post_init__(self) -> None:
        if not (self._flat or self.space.resembles(self.theirs)):
            raise ModelError(
                f"The environment's space {self.theirs} does not match the structure's "
                f"{self.space}."
            )

    @cached_property
    def their_indices(self) -> np.ndarray:
        """For each member of `space` in turn, its value indices among `theirs`."""
        return self._as_theirs(self.space.multi_indices())

    def read(self, element: object) -> Indices:
        """The value indices of an element. Raises one of `UNREADABLE` if it is none."""
        if len(numbers := spaces.numbers_of(self.template, element)) != len(self._locators):
            raise ValueError(element)
        return self.adopt(tuple(map(call, self._locators, numbers)))

    def adopt(self, theirs: Indices) -> Indices:
        """Value indices among `theirs`, as those of `space`."""
        return theirs if self._same else self._converted(theirs, True)

    def write(self, indices: Indices) -> Any:
        """A new element with these value indices."""
        theirs = indices if self._same else self._converted(indices, False)
        values = (each[i] for each, i in zip(self.theirs.variables.values(), theirs, strict=True))
        return spaces.element_of(self.template, values)

    @cached_property
    def _same(self) -> bool:
        return self.space.matches(self.theirs)

    @cached_property
    def _flat(self) -> bool:
        return len(self.theirs.sizes) == 1 and self.theirs.size == self.space.size

    @cached_property
    def _locators(self) -> list[Callable[[Any], int]]:
        """For each coordinate, the function from its number to its value index."""
        variables: Mapping[str, Any] = self.theirs.variables  # ranges and tuples, never arrays
        return [
            partial(_level, self.cuts[name]) if name in self.cuts else values.index
            for name, values in variables.items()
        ]

    @cached_property
    def _known(self) -> dict[tuple[Indices, bool], Indices]:
        return {}

    def _converted(self, indices: Indices, inward: bool) -> Indices:
        if (found := self._known.get((indices, inward))) is None:
            convert = self._as_ours if inward else self._as_theirs
            found = tuple(convert(np.array([indices], np.int64))[0].tolist())
            if len(self._known) < REMEMBERED:
                self._known[indices, inward] = found
        return found

    def _as_ours(self, theirs: np.ndarray) -> np.ndarray:
        if self._flat:
            return self.space.multi_indices(theirs[:, 0])
        return self.space.adopt(theirs, self.theirs)

    def _as_theirs(self, ours: np.ndarray) -> np.ndarray:
        if self._flat and not self._same:
            return self.space.index(ours)[:, None]
        return self.theirs.adopt(ours, self.space)


def _level(cuts: Cuts, number: float) -> int:
    if math.isnan(number):
        raise ValueError(number)
    return bisect_right(cuts, number)


@saved("interface")
@dataclass(frozen=True, eq=False)
class Interface:
    """The formats of an environment. A learned result keeps them, in order to `act`."""

    observations: Translator
    actions: Translator

    @staticmethod
    def of(
        env: "Env",
        structure: Structure | None = None,
        bins: "Bins | None" = None,
        observe: Callable[[Translator], Iterable[object]] | None = None,
        resume: object = None,
    ) -> "Interface":
        """The interface of an environment's spaces.

        If `bins` leaves cuts to be chosen, `observe` is given the actions and returns some
        observations to choose them from. An earlier result to `resume` brings its own cuts.
        """
        if earlier := getattr(resume, "details", {}).get("interface"):
            bins = earlier.bins or bins
        taken = set[str]()
        states = spaces.coordinates(env.observation_space, "state", taken)
        coordinates = spaces.coordinates(env.action_space, "action", taken)
        wanted = requested(bins, states, coordinates)
        values: dict[str, Values] = {
            name: action_values(name, each, wanted[name]) if name in wanted else each.values or ()
            for name, each in coordinates.items()
        }
        theirs, template = Space(values), spaces.template_of(env.action_space)
        actions = Translator(template, theirs, structure.actions if structure else theirs, {})

        template, seen = spaces.template_of(env.observation_space), np.empty((0, len(states)))
        if observe and any(isinstance(n := wanted.get(name), int) and n > 1 for name in states):
            seen = np.array([_numbers(template, each, len(states)) for each in observe(actions)])
        cuts = {
            name: chosen_cuts(name, each, asked, column) if isinstance(asked, int) else asked
            for (name, each), column in zip(states.items(), seen.T, strict=True)
            if (asked := wanted.get(name)) is not None
        }
        levels = {name: range(len(each) + 1) for name, each in cuts.items()}
        theirs = Space({n: levels.get(n) or each.values or () for n, each in states.items()})
        ours = structure.states if structure else theirs
        return Interface(Translator(template, theirs, ours, cuts), actions)

    @property
    def cuts(self) -> dict[str, Cuts]:
        """The cuts of each binned coordinate of the observation."""
        return dict(self.observations.cuts)

    @property
    def bins(self) -> dict[str, Any]:
        """The `bins` that give this interface again, with no pilot."""
        values = self.actions.theirs.variables
        return self.cuts | {n: each for n, each in values.items() if not isinstance(each, range)}

    def act(self, policy: BasePolicy, observation: object, time: int | None = None) -> Any:
        """See `Learned.act`. Without a horizon, a policy's time is the number of calls so far."""
        try:
            state = np.array(self.observations.read(observation), np.int64)
        except UNREADABLE:
            raise DataError(
                f"{observation!r:.200} is no observation of the environment, whose coordinates "
                f"are {self.observations.theirs}."
            ) from None
        policy.states.encode(policy.states.decode(state))  # refuses a state that is not valid
        if policy.horizon:
            time = whole("With a horizon, time", time, 0, policy.horizon - 1)
        rng, calls = self._running
        action = policy.draw(state, rng, next(calls) if time is None else time)
        return self._within_mask(self.actions.write(tuple(action.tolist())), observation)

    def _within_mask(self, action: Any, observation: object) -> Any:
        """A `Discrete` action, or the first allowed one if the observation's mask forbids it.

        The policy knows the masks of the states that it met, but not of the others.
        """
        if isinstance(observation, dict) and isinstance(self.actions.template, int):
            (values,) = self.actions.theirs.variables.values()
            mask = np.asarray(observation.get(EACH, ()))
            if mask.shape == (len(values),) and not mask[action - values[0]]:
                return values[int((mask > 0).argmax())]
        return action

    @cached_property
    def _running(self) -> tuple[np.random.Generator, "count[int]"]:
        return np.random.default_rng(), count()

    def __getstate__(self) -> dict[str, Translator]:
        return {"observations": self.observations, "actions": self.actions}


def _numbers(template: spaces.Template, observation: object, size: int) -> np.ndarray:
    try:
        return np.array(spaces.numbers_of(template, observation), float).reshape(size)
    except UNREADABLE:
        raise DataError(f"The observation {observation!r:.200} does not fit its space.") from None

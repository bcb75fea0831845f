"""The deep Q-network baseline, as in the appendix of Bozkus and Mitra."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import sklearn
from sklearn.neural_network import MLPRegressor

from wavemdp.core.arrays import Dense
from wavemdp.core.results import Learned
from wavemdp.core.source import Indices, Source
from wavemdp.core.stepping import Sample
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import ModelError, number, whole
from wavemdp.learning.cells import check_tabular
from wavemdp.learning.tabular import held_bytes, learned

_ROUND = 100  # real samples between two fits, since one call of scikit-learn costs milliseconds
_BATCHES = 20  # steps of Adam in each fit
_MOST_REPLAYED = 100_000  # the latest samples, which the fits draw from
_MOST_VALUES = 4096  # of a lone state variable that gets an input for each value
_PREDICTED = 4096  # states at a time, which bounds the memory of the hidden layers
_INTERRUPTED = "Training interrupted"  # scikit-learn catches Ctrl-C, and only warns with this
_SAMPLE = np.dtype(
    [("state", "i8"), ("action", "i8"), ("cost", "f8"), ("reached", "i8"), ("ended", "?")]
)


class QNetwork:
    """A perceptron from a state to the cost-to-go of each joint action."""

    def __init__(self, source: Source, discount: float, regressor: MLPRegressor) -> None:
        self._space, self._actions = source.structure.states, source.structure.actions.size
        self._discount, self.regressor = discount, regressor
        self.banned = source.banned

    def inputs(self, states: np.ndarray) -> np.ndarray:
        """Each variable scaled to [0, 1]. A lone one is most likely a label, so it is one-hot."""
        sizes = self._space.sizes
        if len(sizes) == 1 and sizes[0] <= _MOST_VALUES:
            return (states[:, None] == np.arange(sizes[0])).astype(np.float64)
        return self._space.multi_indices(states) / np.maximum(np.subtract(sizes, 1), 1)

    def q(self, states: np.ndarray, masked: bool = True) -> np.ndarray:
        """The outputs in some flat states: zero before the first fit, infinite where banned."""
        q = np.zeros((len(states), self._actions))
        if hasattr(self.regressor, "coefs_"):
            q[:] = self.regressor.predict(self.inputs(states)).reshape(q.shape)
        return np.where(self.banned[states], np.inf, q) if masked and self.banned.size else q

    def targets(self, samples: np.ndarray) -> np.ndarray:
        """The outputs as they are, but with the one-step target for the action taken."""
        wanted = self.q(samples["state"], masked=False)
        ahead = np.where(samples["ended"], 0.0, self.q(samples["reached"]).min(axis=1))
        wanted[np.arange(len(samples)), samples["action"]] = (
            samples["cost"] + self._discount * ahead
        )
        return wanted

    def fit(self, samples: np.ndarray, decay: float) -> None:
        """One pass over the samples. The network as it was before plays the target network."""
        wanted = self.targets(samples)
        wanted = wanted if self._actions > 1 else wanted[:, 0]
        with warnings.catch_warnings(), sklearn.config_context(skip_parameter_validation=True):
            warnings.filterwarnings("error", _INTERRUPTED)
            try:
                self.regressor.partial_fit(self.inputs(samples["state"]), wanted)
            except UserWarning as warning:
                if isinstance(warning.__context__, KeyboardInterrupt):
                    raise KeyboardInterrupt from None
                raise
        self.regressor._optimizer.learning_rate_init *= decay  # Adam has no public schedule


def dqn(
    source: Source,
    budgets: Sequence[int],
    discount: float,
    rng: np.random.Generator,
    *,
    epsilon: float = 0.25,
    width: int = 48,
    layers: int | None = None,
    learning_rate: float = 0.001,
    decay: float = 0.995,
    batch: int = 20,
    l2: float = 0.001,
) -> Iterator[Learned]:
    """Deep Q-learning with experience replay, on scikit-learn's perceptron.

    By default there is one hidden layer more than there are action variables. After every 100
    samples the network takes 20 steps of Adam, each on a `batch` from the last 100,000 samples,
    and the learning rate is multiplied by `decay`.

    >>> import wavemdp as wm
    >>> wm.learn(wm.models.multi_access(), method="dqn", samples=300, seed=0).parameters
    5140
    """
    check_tabular(source.structure)
    states, actions = source.structure.states, source.structure.actions
    epsilon, decay = number("epsilon", epsilon, 0, 1), number("decay", decay, 0, 1)
    depth = whole("layers", len(actions.names) + 1 if layers is None else layers, 1, 64)
    batch = whole("batch", batch, 1, 4096)
    if not number("learning_rate", learning_rate, 0, 1):
        raise ModelError("learning_rate must be above 0.")
    memory.require(
        24 * states.size * actions.size,
        f"A Q-table of {states.size:,} states and {actions.size:,} actions",
    )
    regressor = MLPRegressor(
        hidden_layer_sizes=[whole("width", width, 1, 4096)] * depth,
        alpha=number("l2", l2, 0),
        batch_size=batch,
        learning_rate_init=learning_rate,
        shuffle=False,  # the samples are drawn in random order
        random_state=int(rng.integers(1 << 31)),
    )
    network = QNetwork(source, discount, regressor)
    replay = np.zeros(min(_MOST_REPLAYED, budgets[-1]), _SAMPLE)
    for budget in budgets:
        while steps := min(budget - source.samples, _ROUND - source.samples % _ROUND):
            slots = np.arange(source.samples, source.samples + steps) % len(replay)
            replay[slots] = _samples(source, steps, network, epsilon, rng)
            if not source.samples % _ROUND or source.samples == budgets[-1]:
                drawn = rng.integers(min(source.samples, len(replay)), size=_BATCHES * batch)
                network.fit(replay[drawn], decay)
            progress.report("Learning", source.samples, budgets[-1])
        pieces = np.split(np.arange(states.size), range(_PREDICTED, states.size, _PREDICTED))
        table = Dense(states, np.vstack([network.q(piece) for piece in pieces]))
        weights = [*getattr(regressor, "coefs_", ()), *getattr(regressor, "intercepts_", ())]
        held = held_bytes(weights, replay[: source.samples], network.banned)
        sizes = {"parameters": sum(each.size for each in weights), "table_bytes": held}
        yield learned(source, table, discount, "dqn", (), **sizes)


def _samples(
    source: Source, steps: int, network: QNetwork, epsilon: float, rng: np.random.Generator
) -> list[Sample]:
    """The next samples, under epsilon-greedy actions where the source is live."""
    number = source.state_number

    def choose(indices: Indices) -> Indices:
        state, (explore, spot) = number(indices), rng.random(2)
        if explore >= epsilon:
            return source.joint_actions[network.q(np.array([state])).argmin()]
        options = source.allowed().nonzero()[0]
        return source.joint_actions[options[int(spot * len(options))]]

    return [
        (number(state), source.action_number(action), measures[0], number(reached), ended)
        for state, action, measures, reached, ended, _ in source.play(steps, choose)
    ]

"""The search on simulated returns, for any number of nodes (after Baxter and Bartlett 2001).

The return G_t = sum over k of decay**k (c_(t+k) - mean) stands for the Q-value of slot t. Under a
discount, that is the decay, and the slots are those of episodes from the start. In the long run,
the decay follows how long the costs remember.
"""

import math

import numpy as np

from wavemdp.core.language.model import Model
from wavemdp.core.policies.local import LocalPolicy
from wavemdp.core.support import memory, progress
from wavemdp.core.support.errors import ModelError
from wavemdp.planning.local.descent import FEWEST_STEPS, Descent, advantages, rounded
from wavemdp.planning.local.nodes import Nodes, PerGroup
from wavemdp.planning.request import Request
from wavemdp.sampling.loop import Tape
from wavemdp.sampling.monte_carlo import Simulated, monte_carlo
from wavemdp.sampling.program import Program
from wavemdp.sampling.runs import Runner

_DECISIONS, _FEWEST_SLOTS, _MOST_SLOTS = 1_000_000, 4_000, 100_000  # of one batch
_STEPS, _MOST_STEPS = 90, 1000  # of a descent: by default, and if `seconds` allow
_SHORTEST_STEP = 0.1  # noise would shrink the steps to nothing
_RESTART = 3  # batches from one drawn state to the next
_CANDIDATES, _TRIALS = 8, 6  # points of the path that compete, and the batches of each
_SURE = 3.0  # standard errors of an advantage, from which a whole step is taken
_TAIL, _FEWEST_EPISODES = 0.01, 8  # the weight at which an episode is cut; episodes in a batch
_SHORTEST_MEMORY, _MEMORIES = 4, 40  # slots that a return spans at least; returns in a batch
_RARE = 2e-5  # of the likeliest action; a batch holds too few tries to judge a rarer one
_DESCENDING, _CHOOSING = 0.5, 0.75  # the shares of `seconds` by which those end


def search(critic: "Critic", request: Request) -> tuple[LocalPolicy, list[str]]:
    """The best point of a descent from the best blind start, and a note if time cut it short."""
    nodes = critic.nodes
    descent = Descent(nodes, _best(critic, list(nodes.blind()), request, 1), _SHORTEST_STEP)
    path = [list(descent.logits)]
    most = _STEPS if request.seconds is None else _MOST_STEPS
    while len(path) <= (FEWEST_STEPS if request.out_of_time(_DESCENDING) else most):
        critic.simulate(descent.chances(), afresh=len(path) % _RESTART == 1)
        descent.step(critic.signs())
        path.append(list(descent.logits))
        progress.report("Improving the nodes' choices", len(path), most)
    # A descent can overshoot to where the channel jams now and then, so its whole path competes.
    # Each candidate is the mean over the last third of the way to some point, to even out noise.
    ends = np.unique(np.geomspace(1, len(path), _CANDIDATES).round().astype(int))[::-1]
    ways = (path[2 * end // 3 : end] for end in ends)
    means = [[np.mean(each, axis=0) for each in zip(*way, strict=True)] for way in ways]
    best = Descent(nodes, _best(critic, means, request, _TRIALS)).chances()
    note = (
        f"The search was cut short after {len(path) - 1} of its usual {_STEPS} steps, so the "
        "choices may be far from a local optimum. Give it more seconds, or no limit on them."
    )
    return nodes.policy(rounded(best, _RARE)), [note] * (len(path) <= _STEPS)


def runs(critic: "Critic", policy: LocalPolicy, request: Request) -> Simulated:
    """What a policy achieves in runs that the search never saw. They are shorter if time is up."""
    steps = critic.slots // 4 if request.out_of_time() else 2 * critic.slots
    model, discount, criterion = request.model, request.discount, request.criterion
    return monte_carlo(
        model, policy, steps=steps, discount=discount, criterion=criterion, seed=request.rng
    )


def _best(critic: "Critic", candidates: list[PerGroup], request: Request, batches: int) -> PerGroup:
    """The first of the logits that are not clearly worse than the best, over some batches."""
    costs = []
    for logits in candidates:
        chances = Descent(critic.nodes, logits).chances()
        costs.append([critic.simulate(chances, afresh=not i) for i in range(batches)])
        if batches > 1 and request.out_of_time(_CHOOSING):
            break
    means = np.mean(costs, axis=1)
    noise = np.std(costs[means.argmin()]) * _SURE / math.sqrt(batches)
    return candidates[int((means <= means.min() + noise).argmax())]


class Critic:
    """Judges tables from one batch of slots.

    In the long run, a batch goes on from the last or, `afresh`, from a uniformly drawn state. That
    is usually a crowded one, so tables that cannot clear a jam are seen to fail.
    """

    def __init__(
        self, model: Model, nodes: Nodes, discount: float | None, rng: np.random.Generator
    ) -> None:
        self._network = network = model.network
        if network.can_stop or discount == 1 or (network.duration and discount is not None):
            raise ModelError(
                "For this many local nodes, plan takes no stop rule, no discount of 1, and a "
                'duration only with criterion="average".'
            )
        self.nodes, self._discount, self._rng = nodes, discount or 0.0, rng
        states, actions = len(network.states.names), len(network.actions.names)
        self.slots = min(max(_DECISIONS // actions, _FEWEST_SLOTS), _MOST_SLOTS)
        self._episode = None  # its length; a discount that reaches further is like the long run
        if discount is not None:
            length = math.ceil(math.log(_TAIL, discount)) if discount else 1
            if length * _FEWEST_EPISODES <= self.slots:
                self._episode, self.slots = length, self.slots // length * length
        memory.require(8 * self.slots * (2 * states + 5 * actions), "A batch of the nodes' slots")
        durations = tuple(network.declared.durations)
        self._program = network.derived(Program, durations, True, self._episode is None)
        self._tape = Tape.empty(self.slots, states, actions, 1 + len(durations))
        self._registers = np.empty(0)

    def simulate(self, chances: PerGroup, afresh: bool) -> float:
        """Draw a batch, and return its cost, which is to be minimised."""
        runner, tape = Runner(self._program, self.nodes.policy(chances)), self._tape
        if afresh or self._episode:
            runner.start(self._rng.integers(1 << 63, size=1), self._episode)
        else:
            runner.resume(self._registers)
        with progress.watching(None):
            runner.advance(self.slots, tape=tape)
        self._registers = runner.runs.registers
        return self._cost(*tape.measures)

    def signs(self) -> PerGroup:
        """The signs of the advantages in the last batch, made smaller where they are unsure."""
        tape = self._tape
        returns, weights = self._returns(*tape.measures)
        spread, signs = math.sqrt(np.average(returns**2, weights=weights)), []
        for group in self.nodes.groups:
            entries = group.entries(self._network.states.names, tape.states)
            entries = (entries + group.entries(self._network.actions.names, tape.actions)).ravel()
            sums, counts = (
                np.bincount(entries, each.repeat(len(group.axes)), group.allowed.size).reshape(
                    group.allowed.shape
                )
                for each in (weights * returns, weights)
            )
            totals = counts.sum(axis=1, keepdims=True)
            with np.errstate(divide="ignore", invalid="ignore"):
                errors = spread * np.sqrt(1 / counts - 1 / totals)
                scores = advantages(sums, counts) / errors
            signs.append(np.nan_to_num(scores / _SURE).clip(-1, 1))
        return signs

    def _cost(self, costs: np.ndarray, durations: np.ndarray | None = None) -> float:
        """The mean discounted sum of an episode, or else the cost per unit of time."""
        if self._episode:
            weights = self._discount ** np.arange(self._episode)
            return float(costs.reshape(-1, self._episode).mean(axis=0) @ weights)
        return float(costs.sum() / (len(costs) if durations is None else durations.sum()))

    def _returns(
        self, costs: np.ndarray, durations: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's return and weight."""
        if self._episode:
            decay, costs = self._discount, costs.reshape(-1, self._episode)
            weights, excess = decay ** np.arange(self._episode), costs - costs.mean(axis=0)
        else:
            usual = self._cost(costs, durations) * (1 if durations is None else durations)
            weights, excess = np.ones(1), (costs - usual)[None]
            decay = 1 - 1 / _memory(excess[0])
        returns = _correlated(excess, decay ** np.arange(excess.shape[1])).ravel()
        # What the last slot's cost foretells owes nothing to this slot's actions.
        before = np.append(0, excess.ravel()[:-1])
        returns = returns - before * (returns * before).sum() / ((before * before).sum() or 1)
        return returns, np.broadcast_to(weights, excess.shape).ravel()


def _correlated(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum over k of weights[k] * values[..., t + k], for each t."""
    size = 1 << (2 * len(weights)).bit_length()  # padded, so that nothing wraps around
    spectrum = np.fft.rfft(values, size) * np.fft.rfft(weights, size).conj()
    return np.fft.irfft(spectrum, size)[..., : len(weights)]


def _memory(excess: np.ndarray) -> float:
    """Twice the sum of the costs' autocorrelations up to the first that is not positive."""
    covariances = _correlated(excess, excess)
    positive = covariances[: int((np.append(covariances, 0) <= 0).argmax())]
    slots = 2 * positive.sum() / positive[0] if len(positive) else 0
    return float(min(max(slots, _SHORTEST_MEMORY), len(excess) / _MEMORIES))

"""A file of each stored kind. `python tests/saved_files.py` writes those of a new format version.

Files of a released version are never written again: later releases must open them as they are.
"""

import json
from pathlib import Path

import numpy as np

import wavemdp as wm
from wavemdp.core.support.storage import VERSION

FOLDER = Path(__file__).parent / "fixtures"


def things():
    network = wm.models.multi_access(buffer_levels=3, channel_levels=2, combine="sum")
    chain, episodic = wm.models.arq(terminals=1, buffer_size=2), network.copy()
    episodic.stop({True: 0.1, False: 0.9})
    levels = np.random.default_rng(0).integers(1, 16, 100).repeat(4)
    fitted = wm.fit_chain({"cqi": levels}, "cqi", bins=[7, 11], holdout=0.3)
    driven = wm.Model(discount=0.9)
    driven.add(fitted)
    driven.cost("level", lambda channel: channel)
    few = {"samples": 300, "seed": 0}
    return {
        "model": chain,
        "fitted-chain": fitted,
        "log": wm.simulate(network, steps=20, seed=0),
        "policy": wm.solve(network).policy,
        "discounted": wm.solve(network),
        "average": wm.solve(network, criterion="average"),
        "horizon": wm.solve(network, horizon=3),
        "episodes": wm.solve(episodic, discount=1),
        "bounded": wm.solve(network, subject_to={"airtime": 0.5}),
        "evaluated": wm.evaluate(network, lambda buffer: (buffer[0] > 0, 0)),
        "with-fitted-chain": wm.solve(driven),
        "auto": wm.learn(network, **few),
        "q": wm.learn(network, method="q", **few),
        "link": wm.learn(network, method="link", aggregation=1, **few),
        "lasso": wm.estimate(chain, method="lasso", **few),
        "td": wm.estimate(chain, method="td", **few),
    }


def numbers(thing):
    """What a user can read off a loaded file, as one list."""
    if isinstance(thing, wm.Log):
        parts = [thing.to_frame().to_numpy(float)]
    elif isinstance(thing, wm.Policy):
        parts = [thing.probabilities()]
    elif isinstance(thing, wm.Model):
        P, costs = wm.to_matrices(thing)
        parts = [P[0].toarray(), costs, getattr(thing, "counts", [])]
    else:
        parts = [thing.values, [] if thing.q is None else thing.q, getattr(thing, "samples", 0)]
        parts += [numbers(each) for each in (thing.policy, thing.model) if each is not None]
        parts.append(list(getattr(thing, "metrics", {}).values()))
    return np.concatenate([np.ravel(np.asarray(part, float)) for part in parts]).round(9).tolist()


if __name__ == "__main__":
    (folder := FOLDER / f"format-{VERSION}").mkdir()
    for name, thing in things().items():
        thing.save(folder / f"{name}.wmdp")
        (folder / f"{name}.json").write_text(json.dumps(numbers(thing)) + "\n")

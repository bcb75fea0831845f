"""A cap that hides the truth: with a delivery in one slot of 70, the mean age is 70.

python examples/capped_age.py
"""

import wavemdp as wm


def model(cap: int = 30) -> wm.Model:
    m = wm.Model()
    m.state("age", range(1, cap + 1))
    m.event("delivered", wm.bernoulli(1 / 70))
    m.next("age", lambda age, delivered: 1 if delivered else min(age + 1, cap))
    m.cost("staleness", lambda age: age)
    return m


if __name__ == "__main__":
    cell = wm.Model()
    cell.add(model(), copies=50)
    print(*wm.monte_carlo(cell, None, steps=5000, seed=0).notes)
    results = {cap: wm.evaluate(model(cap), criterion="average") for cap in (30, 100, 500)}
    for cap, result in results.items():
        print(f"cap {cap}: mean age {result.gain:.1f}, {result.at_last['age']:.1%} at the cap")
    shares = {f"cap {cap}": results[cap].distribution("age") for cap in (30, 100)}
    wm.plots.save(wm.plots.distribution_bars(shares), "capped-age.png")

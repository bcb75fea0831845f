"""The multiple-access network of Bozkus and Mitra (2022) at 100 transmitters, with summed costs.

python examples/hundred_transmitters.py
"""

import wavemdp as wm


def model(transmitters: int = 100) -> wm.Model:
    return wm.models.multi_access(transmitters=transmitters, combine="sum")


if __name__ == "__main__":
    network = model()
    print(wm.plan(network, gap=0.01, seed=0))
    eager = wm.priority(lambda buffer: buffer)  # with no limit, all who have a packet send
    found = wm.monte_carlo(network, eager, steps=1000, criterion="discounted", seed=0)
    print(f"Sending every packet at once costs {found.achieved:.1f}.")

"""Learn from a simulator that runs as a separate program, and speaks over pipes.

The program could be ns-3, MATLAB or a testbed's driver. Here it is `link_simulator.py`.
"""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import wavemdp as wm

COMMAND = sys.executable, str(Path(__file__).with_name("link_simulator.py"))
SLOTS = 200  # of an episode


class PipedLink(gymnasium.Env):
    """Sends a line for each reset and step, and reads a line of numbers in return."""

    def __init__(self, command=COMMAND):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))  # the SNR in dB
        self.action_space = spaces.Discrete(4)  # the modulation and coding scheme
        pipe = subprocess.PIPE
        self.program = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def ask(self, line):
        print(line, file=self.program.stdin, flush=True)
        if not (answer := self.program.stdout.readline()):
            raise RuntimeError(f"The simulator ended, with exit code {self.program.wait()}.")
        snr, bits = map(float, answer.split())
        return np.float32([snr]), bits

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.ask(f"reset {self.np_random.integers(2**31)}")[0], {}

    def step(self, action):
        return *self.ask(f"step {action}"), False, False, {}

    def close(self):
        self.program.communicate()  # the end of its input stops it


def env():
    """What `wavemdp learn examples/piped_simulator.py` samples."""
    return gymnasium.wrappers.TimeLimit(PipedLink(), SLOTS)


def throughput(link, act, slots=2000):
    """The mean bits per symbol of a rule, on the same fading for every rule."""
    snr, total = link.reset(seed=1)[0], 0.0
    for _ in range(slots):
        snr, bits, _, over, _ = link.step(act(snr))
        snr, total = link.reset()[0] if over else snr, total + bits
    return total / slots


if __name__ == "__main__":
    with env() as link:
        result = wm.learn(link, bins=8, samples=4000, discount=0.5, seed=0)
        fixed = max(throughput(link, lambda snr, scheme=scheme: scheme) for scheme in range(4))
        print(f"Learned: {throughput(link, result.act):.2f} bits. Best fixed scheme: {fixed:.2f}.")

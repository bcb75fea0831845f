"""A stand-alone link simulator for `piped_simulator.py`. It knows nothing of wavemdp.

It reads `reset SEED` or `step SCHEME`, and answers with the next SNR and the bits delivered.
"""

import math
import random
import sys

SCHEMES = (1, 2), (2, 8), (4, 14), (6, 20)  # bits per symbol, and the dB at which half get through
MEAN, SPREAD, MEMORY = 13, 6, 0.9  # of the shadowing, in dB

if __name__ == "__main__":
    snr = MEAN
    for line in sys.stdin:
        word, number = line.split()
        if word == "reset":
            random.seed(int(number))
            snr, bits = random.gauss(MEAN, SPREAD), 0
        else:
            rate, needed = SCHEMES[int(number)]
            bits = rate * (random.random() < 1 / (1 + math.exp(needed - snr)))
            snr = MEAN + MEMORY * (snr - MEAN) + random.gauss(0, SPREAD * math.sqrt(1 - MEMORY**2))
        print(snr, bits, flush=True)

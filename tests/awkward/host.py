"""The inputs and references of awkward.yaml that are too long for an expression."""

import numpy as np
from scipy import signal, special


def smooth_field(shape, rng):
    return 100 + np.sin(0.05 * np.arange(shape[0]) + rng.uniform(0, 6))


def centred(n, rng):
    values = rng.uniform(-1, 1, n)
    return values - values.mean()


def tone(n, rng):
    return np.exp(2j * np.pi * (rng.integers(1, 100) * np.arange(n) / n + rng.random()))


def others(n, rng):
    """For each particle, 64 that are not itself."""
    return (np.arange(n)[:, None] + rng.integers(1, n, (n, 64))) % n


def scaled_rows(shape, rng):
    return rng.uniform(-1, 1, shape) * 10 ** rng.uniform(-10, 10, (shape[0], 1))


def black_scholes(x, z):
    spread = 0.3 * 2**0.5
    d1 = (np.log(x / z) + 0.13) / spread
    return {"y": x * special.ndtr(d1) - z * np.exp(-0.04) * special.ndtr(d1 - spread)}


def layer_norm(x):
    return {"y": (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)}


def softmax(x):
    return {"y": special.softmax(x, axis=1)}


def lennard_jones(x, neighbours):
    apart = x[:, None] - x[neighbours]
    r2inv = 1 / (apart**2).sum(2, keepdims=True)
    return {"y": (apart * r2inv**4 * (1.5 * r2inv**3 - 2)).sum(1)}


def leaky_filter(x):
    return {"y": signal.lfilter([1], [1, -0.999], x)}


def pendulums(x, y):
    for _ in range(500):
        y["speed"] -= 0.01 * x * np.sin(y["angle"])
        y["angle"] += 0.01 * y["speed"]
    y["swings"] += 1
    return {"y": y}


def murmur(x):
    h = x + 7
    h = (h ^ h >> 16) * 0x85EBCA6B
    h = (h ^ h >> 13) * 0xC2B2AE35
    return {"y": h ^ h >> 16}


def splitmix(x):
    h = x + 0x9E3779B97F4A7C15
    h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9
    h = (h ^ h >> 27) * 0x94D049BB133111EB
    return {"y": h ^ h >> 31}


def image_sharpen(x):
    wide = np.pad(x / 255, [(0, 0), (1, 1), (0, 0)], mode="edge")
    return {"y": 2.2 * wide[:, 1:-1] - 1.1 * (wide[:, :-2] + wide[:, 2:])}


def collatz(x):
    values, steps = x.astype(np.int64), np.zeros_like(x)
    while (going := values > 1).any():
        steps += going
        values = np.where(going, np.where(values % 2, 3 * values + 1, values // 2), values)
    return {"y": steps}

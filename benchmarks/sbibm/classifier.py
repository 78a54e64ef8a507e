"""The published classifier: `MLPClassifier((w, w), max_iter=10_000, random_state=1)`.

Scoring ten-dimensional posteriors with scikit-learn takes hours, most of it overhead. This takes
the same steps from the same random numbers, and the tests hold it to scikit-learn's loss curve.
"""

from itertools import pairwise

import numpy as np
from scipy.special import expit

BATCH, PENALTY, RATE, TOLERANCE, PATIENCE = 200, 1e-4, 1e-3, 1e-4, 10


class Classifier:
    def __init__(self, inputs, width):
        self._random = np.random.RandomState(1)
        self._shapes = list(pairwise([inputs, width, width, 1]))
        size = sum((before + 1) * after for before, after in self._shapes)
        self._parameters, self._gradient, self._penalties = np.zeros((3, size), np.float32)
        self._layers, self._slopes = self._split(self._parameters), self._split(self._gradient)
        for layer, penalty in zip(self._layers, self._split(self._penalties), strict=True):
            bound = np.sqrt(6 / (sum(layer.shape) - 1))
            layer[:], penalty[:-1] = self._random.uniform(-bound, bound, layer.shape), PENALTY
        self.losses = []

    def fit(self, x, labels, most_epochs=10_000):
        """Adam, until the loss has not improved by `TOLERANCE` for more than `PATIENCE` epochs."""
        momentum, variance = np.zeros((2, len(self._parameters)), np.float32)
        order, step, stale = np.arange(len(x)), 0, 0
        while stale <= PATIENCE and len(self.losses) < most_epochs:
            order, total = order[self._random.permutation(len(x))], 0.0
            rows, truths = x[order], labels[order, None].astype(np.float32)
            for start in range(0, len(x), BATCH):
                total += self._learn(rows[start : start + BATCH], truths[start : start + BATCH])
                step += 1
                momentum += 0.1 * (self._gradient - momentum)
                variance += 0.001 * (self._gradient**2 - variance)
                rate = RATE * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
                self._parameters -= rate * momentum / (np.sqrt(variance) + 1e-8)
            # The weights of dead units decay into subnormal numbers, whose arithmetic is slow.
            for values in (self._parameters, momentum, variance):
                values[np.abs(values) < 1e-30] = 0
            loss = total / len(x)
            stale = stale + 1 if loss > min(self.losses, default=np.inf) - TOLERANCE else 0
            self.losses.append(loss)
        return self

    def predict(self, x):
        return self._activations(x)[-1][:, 0] > 0

    def _split(self, flat):
        """A matrix for each layer, whose last row is the intercepts."""
        ends = np.cumsum([(before + 1) * after for before, after in self._shapes])
        parts = zip(np.split(flat, ends[:-1]), self._shapes, strict=True)
        return [part.reshape(-1, after) for part, (_, after) in parts]

    def _activations(self, x):
        activations = [x]
        for layer in self._layers:
            x = x @ layer[:-1]
            x += layer[-1]
            if layer is not self._layers[-1]:
                x *= x > 0
            activations.append(x)
        return activations

    def _learn(self, x, truths):
        """Set the gradient of a batch's mean loss, and give its total loss."""
        *inputs, logits = self._activations(x)
        errors, ones = expit(logits) - truths, np.ones(len(x), np.float32)
        for depth in (2, 1, 0):
            np.dot(inputs[depth].T, errors, out=self._slopes[depth][:-1])
            np.dot(ones, errors, out=self._slopes[depth][-1])
            if depth:
                errors = np.dot(errors, self._layers[depth][:-1].T)
                errors *= inputs[depth] > 0
        decay = self._penalties * self._parameters
        self._gradient += decay
        self._gradient /= len(x)
        misfit = np.logaddexp(0, logits * (1 - 2 * truths)).sum()
        return float(misfit + decay @ self._parameters / 2)

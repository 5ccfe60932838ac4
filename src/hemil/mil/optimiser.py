"""Weight updates: Lookahead around RAdam, Adam or SGD, and a running average of the weights.

The weights lie in one flat tensor, and a step is a call or two of torch.optim's fused kernels.
Its RAdam class has none: a step of `gat` took 0.6 ms there against 0.09 ms here, which is an
eighth of a small batch's time, and its first use imports for 1.2 s.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from hemil.config import AggregatorSettings

LOOKAHEAD_STEPS = 6
LOOKAHEAD_SHARE = 0.5
# The running average looks back over about this share of the steps so far.
AVERAGED_SHARE = 0.25
EPSILON = 1e-8


class Optimiser:
    """Takes over the network's trainable weights. Its whole state is the tensors in `state`."""

    def __init__(self, network: nn.Module, settings: AggregatorSettings, n_steps: int) -> None:
        """`n_steps` is the length of an epoch."""
        trained = [p for p in network.parameters() if p.requires_grad]
        trained.sort(key=lambda p: p.ndim < 2)
        self.n_decayed = sum(p.numel() for p in trained if p.ndim >= 2)
        self.weights = parameters_to_vector(trained).detach()
        self.gradient = torch.zeros_like(self.weights)
        sizes = [p.numel() for p in trained]
        parts = zip(trained, self.weights.split(sizes), self.gradient.split(sizes), strict=True)
        for parameter, weights, gradient in parts:
            parameter.data, parameter.grad = weights.view_as(parameter), gradient.view_as(parameter)
        self.settings, self.n_steps = settings, n_steps
        self.state = {
            "weights": self.weights,
            "slow": self.weights.clone(),
            "average": self.weights.clone(),
            "mean": torch.zeros_like(self.weights),
            "square": torch.zeros_like(self.weights),
            "step": torch.zeros((), dtype=torch.int64),
        }

    def step(self) -> None:
        """Apply the gradients that have gathered, and clear them."""
        settings, state = self.settings, self.state
        step = int(state["step"].add_(1))
        rate = self._rate(epoch=(step - 1) // self.n_steps)
        if settings.optimizer == "lookahead":
            self._radam(step, rate)
        elif settings.optimizer == "adam":
            self._adam(step, rate, EPSILON, settings.weight_decay)
        else:
            self._sgd(rate)
        self.gradient.zero_()
        if step % LOOKAHEAD_STEPS == 0 and settings.optimizer == "lookahead":
            self.weights.copy_(state["slow"].lerp_(self.weights, LOOKAHEAD_SHARE))
        if settings.average and (step % LOOKAHEAD_STEPS == 0 or step % self.n_steps == 0):
            share = min(1, LOOKAHEAD_STEPS / (AVERAGED_SHARE * step))
            state["average"].lerp_(self.weights, share)

    def swap_average(self) -> None:
        """Give the network the averaged weights, or, called again, its own back."""
        if self.settings.average:
            own = self.weights.clone()
            self.weights.copy_(self.state["average"])
            self.state["average"].copy_(own)

    def _rate(self, epoch: int) -> float:
        first, last = self.settings.learning_rate, self.settings.final_learning_rate
        if last is None:
            return first
        return last + (first - last) * (1 + math.cos(math.pi * epoch / self.settings.epochs)) / 2

    def _radam(self, step: int, rate: float) -> None:
        """RAdam (Liu et al. 2020) is Adam at a rectified rate, after a few steps of momentum."""
        beta1, beta2 = self.settings.betas
        self.weights[: self.n_decayed].mul_(1 - rate * self.settings.weight_decay)
        limit = 2 / (1 - beta2) - 1
        rho = limit - 2 * step * beta2**step / (1 - beta2**step)
        if rho > 5:
            rectifier = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
            self._adam(step, rate * rectifier**0.5, EPSILON / (1 - beta2**step) ** 0.5, 0.0)
        else:
            self._adam(step, 0.0, EPSILON, 0.0)
            self.weights.sub_(self.state["mean"], alpha=rate / (1 - beta1**step))

    def _adam(self, step: int, rate: float, epsilon: float, penalty: float) -> None:
        steps_done: Tensor = self.weights.new_full((), step - 1)
        adam(
            [self.weights],
            [self.gradient],
            [self.state["mean"]],
            [self.state["square"]],
            [],
            [steps_done],
            fused=True,
            amsgrad=False,
            beta1=self.settings.betas[0],
            beta2=self.settings.betas[1],
            lr=rate,
            weight_decay=penalty,
            eps=epsilon,
            maximize=False,
        )

    def _sgd(self, rate: float) -> None:
        sgd(
            [self.weights],
            [self.gradient],
            [self.state["mean"]],
            foreach=False,
            weight_decay=self.settings.weight_decay,
            momentum=self.settings.betas[0],
            lr=rate,
            dampening=0.0,
            nesterov=True,
            maximize=False,
        )

"""The one training loop, and its optimiser: Muon for hidden matrices and AdamW for the rest.

Muon (Jordan et al., 2024) steps along the momentum with its singular values made nearly equal.
torch's own version takes only two-dimensional weights and computes in bfloat16, which is slow on
most CPUs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_MOMENTUM = 0.93
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # The coefficients of Jordan et al.'s iteration.
_WARM_UP_STEPS = 100
_DECAY_SHARE = 0.8  # The learning rate falls linearly to 0 over this last share of the steps.
_REPORT_EVERY = 250


class Recipe(NamedTuple):
    """The hyperparameters of one training stage."""

    adam_rate: float
    muon_rate: float = 0.0
    weight_decay: float = 0.0  # It applies to weight matrices, and not to biases or gains.
    max_gradient_norm: float = np.inf

    def times(self, factor: float) -> "Recipe":
        """Return the recipe with both learning rates multiplied by `factor`."""
        return self._replace(adam_rate=self.adam_rate * factor, muon_rate=self.muon_rate * factor)


def minimise(
    name: str,
    loss_at: Callable[[int], Tensor],
    steps: int,
    recipe: Recipe,
    parameters: Sequence[Tensor],
    hidden: Sequence[Tensor] = (),
) -> None:
    """Train the parameters in place. `loss_at(step)` draws a batch and returns its loss.

    Those of the parameters that are also in `hidden` are trained by Muon, and the rest by AdamW.
    """
    others = [each for each in parameters if not any(each is matrix for matrix in hidden)]
    groups = [
        {"params": [each], "weight_decay": recipe.weight_decay * (each.ndim > 1)} for each in others
    ]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    momenta = [torch.zeros_like(matrix) for matrix in hidden]
    losses = []
    for step in range(steps):
        schedule = min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / steps) / _DECAY_SHARE)
        loss = loss_at(step)
        for each in parameters:
            each.grad = None
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, recipe.max_gradient_norm, foreach=True)
        for group in adam.param_groups:
            group["lr"] = recipe.adam_rate * schedule
        adam.step()
        for matrix, momentum in zip(hidden, momenta, strict=True):
            _muon_step(matrix, momentum, recipe.muon_rate * schedule, recipe.weight_decay)
        losses.append(loss.item())
        if len(losses) == _REPORT_EVERY or step == steps - 1:
            print(f"{name}, step {step + 1}: loss {np.mean(losses):.4f}", flush=True)
            losses.clear()


@torch.no_grad()
def _muon_step(weight: Tensor, momentum: Tensor, rate: float, decay: float) -> None:
    """Update a weight along its Nesterov momentum, orthogonalised by Newton–Schulz iteration."""
    momentum.lerp_(weight.grad, 1 - _MOMENTUM)
    update = weight.grad.lerp(momentum, _MOMENTUM).flatten(1)
    update /= update.norm() + 1e-12
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(4):
        gram = update @ update.T
        mixed = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        update = torch.addmm(update, mixed, update, beta=linear)
    weight.mul_(1 - decay * rate).sub_(update.view(weight.shape), alpha=rate)

from copy import deepcopy

import pytest
import torch
from planted_bags import settings_of
from torch import nn

from hemil.mil.optimiser import Optimiser

RATE, DECAY, STEPS, EPOCHS = 0.02, 0.1, 10, 3


def oracle(name, layer):
    if name == "adam":
        return torch.optim.Adam(layer.parameters(), RATE, (0.9, 0.999), weight_decay=DECAY)
    if name == "sgd":
        return torch.optim.SGD(layer.parameters(), RATE, 0.9, weight_decay=DECAY, nesterov=True)
    groups = [{"params": [layer.weight], "weight_decay": DECAY}, {"params": [layer.bias]}]
    return torch.optim.RAdam(groups, RATE, decoupled_weight_decay=True)


@pytest.mark.parametrize("name", ["lookahead", "adam", "sgd"])
def test_steps_equal_those_of_torchs_own_optimisers_and_cosine_schedule(name):
    torch.manual_seed(0)
    ours = nn.Linear(4, 3).double()
    theirs, slow = deepcopy(ours), deepcopy(ours)
    settings = settings_of(
        kind="mean",
        optimizer=name,
        learning_rate=RATE,
        final_learning_rate=0.001,
        weight_decay=DECAY,
        betas=(0.9, 0.999),
        epochs=EPOCHS,
    )
    optimiser, reference = Optimiser(ours, settings, STEPS), oracle(name, theirs)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(reference, EPOCHS, 0.001)

    for step, x in enumerate(torch.randn(STEPS * EPOCHS, 4).double(), 1):
        reference.zero_grad()
        for layer, stepper in ((ours, optimiser), (theirs, reference)):
            layer(x).square().sum().backward()
            stepper.step()
        if name == "lookahead" and step % 6 == 0:
            for fast, lagging in zip(theirs.parameters(), slow.parameters(), strict=True):
                lagging.data += 0.5 * (fast.data - lagging.data)
                fast.data.copy_(lagging.data)
        if step % STEPS == 0:
            schedule.step()

    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_the_average_lies_within_the_noise_and_swaps_back():
    torch.manual_seed(0)
    layer = nn.Linear(200, 1, bias=False)
    optimiser = Optimiser(layer, settings_of(kind="mean", learning_rate=0.1), 120)
    for _ in range(480):
        (layer.weight - torch.randn(200)).square().sum().backward()
        optimiser.step()
    own = layer.weight.detach().clone()

    optimiser.swap_average()
    assert layer.weight.norm() < 0.6 * own.norm()
    optimiser.swap_average()
    assert torch.equal(layer.weight, own)

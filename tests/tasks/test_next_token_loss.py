"""The lean cross-entropy against the stock one."""

import pytest
import torch
from torch.nn import functional

from batchlab.tasks.next_token_loss import NextTokenLoss


def case(rows):
    random = torch.Generator().manual_seed(rows)
    logits = 5 * torch.randn(rows, 7, generator=random, dtype=torch.float64)
    return logits.requires_grad_(), torch.randint(7, (rows,), generator=random)


@pytest.mark.parametrize("rows", [0, 1, 32, 75])
def test_the_loss_and_gradient_are_the_stock_ones(rows):
    logits, labels = case(rows)
    losses = [3 * f(logits, labels) for f in (NextTokenLoss.apply, functional.cross_entropy)]
    ours, stock = ([loss, *torch.autograd.grad(loss, logits)] for loss in losses)
    torch.testing.assert_close(ours, stock, equal_nan=True)


def test_it_has_a_second_derivative():
    assert torch.autograd.gradgradcheck(NextTokenLoss.apply, case(3))


def test_a_label_outside_the_vocabulary_is_refused():
    with pytest.raises(IndexError, match="7 is out of bounds"):
        NextTokenLoss.apply(case(1)[0], torch.tensor([7]))

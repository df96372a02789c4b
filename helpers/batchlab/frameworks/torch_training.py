"""The loop of lesson 04, for later lessons to call."""

from functools import partial
from typing import Any

from batchlab.arguments import whole_number
from batchlab.frameworks.adapters import source_of
from batchlab.frameworks.first_tokens import only_first_tokens
from batchlab.frameworks.torch_forward import torch_loss

DECAY = 0.01


def train_torch(model: Any, batches: Any, *, learning_rate: float, epochs: int = 1) -> list[float]:
    """Fine-tune with AdamW, 10% warm-up, linear decay and clipping. Returns each step's loss."""
    import torch
    from tqdm import tqdm

    from batchlab.frameworks.used_rows import only_used_rows

    steps = whole_number("epochs", epochs, 1) * len(batches)
    if any(weight.dtype == torch.float16 for weight in model.parameters() if weight.requires_grad):
        raise ValueError(
            "The model has trainable weights in torch.float16, in which AdamW's updates underflow "
            "and the loss diverges. A checkpoint loads in the dtype that it was saved in, so pass "
            "dtype=torch.float32 to from_pretrained, or call model.float()."
        )
    task, losses = stated_task(batches), []
    with only_used_rows(model, batches) as decays, only_first_tokens(model):
        weights = list(model.train().parameters())
        optimizer = torch.optim.AdamW(weights, learning_rate, weight_decay=DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, partial(_rate_share, steps))
        for batch in tqdm((b for _ in range(epochs) for b in batches), total=steps, leave=False):
            loss = torch_loss(model, batch, task=task)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            decays.append(1 - schedule.get_last_lr()[0] * DECAY)
            schedule.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
    model.eval()
    return [loss.item() for loss in losses]


def _rate_share(steps: int, step: int) -> float:
    """transformers' own schedule imports peft, and a Stop during that breaks the kernel."""
    warmup = steps // 10
    return step / warmup if step < warmup else (steps - step) / max(1, steps - warmup)


def stated_task(batches: Any) -> str | None:
    """The task of a `Batches`, where one batch and the model's head could not tell it."""
    task = getattr(source_of(batches), "task", None)
    return task if task in ("multi_label", "regress", "seq2seq") else None

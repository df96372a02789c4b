"""Tensors that stay in the CPU's memory, but follow the rules of a GPU once they are sent there.

The device is a flag on the tensor's storage, so views share it, as they share a real device.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
RANDOM = {
    *("dropout", "scaled_dot_product_attention", "multinomial", "bernoulli", "bernoulli_"),
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("normal_", "uniform_", "exponential_", "random_"),
}
# These accept tensors from two devices, and move nothing.
ANY_DEVICES = {
    *("copy_", "_foreach_copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"),
    *("view_as", "expand_as", "reshape_as", "backward", "device"),
}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
FROM_DATA = {"tensor", "as_tensor", "asarray"}
CHECKED_IN_THE_KERNEL = {"embedding", "cross_entropy", "nll_loss"}


def on_gpu(tensor: torch.Tensor) -> bool:
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


class SimulatedTensors(TorchFunctionMode):
    """Sees every PyTorch call of this thread. `kind` is "cuda" or "mps"."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.device = torch.device(kind, 0)
        self.generator = torch.Generator()
        self.seed(0)

    def seed(self, seed: int) -> None:
        """A GPU has its own generator, which draws other numbers than the CPU's from one seed."""
        self.generator.manual_seed((int(seed) + 1_000_003) % 2**32)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ANY_DEVICES:
            return function(*args, **kwargs)
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._transfer(name, args[0], args[1:], kwargs)
        if name == "pin_memory":
            return args[0]

        inputs = tensors_in([args, list(kwargs.values())])
        gpu = any(map(on_gpu, inputs))
        if gpu and name not in FROM_DATA:
            self._check(name, inputs, args, kwargs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            gpu, kwargs["device"] = self._is_gpu(kwargs["device"]), CPU
            if name in FROM_DATA:
                return self._move(function(*args, **kwargs), gpu)
        if not gpu:
            return function(*args, **kwargs)
        result = self._run_on_gpu(name, function, args, kwargs)
        for tensor in tensors_in(result):
            self._mark(tensor)
        return result

    def _attribute(self, getter: Any, tensor: torch.Tensor) -> Any:
        value = getter(tensor)
        if not on_gpu(tensor):
            return value
        if isinstance(value, torch.Tensor):  # such as .grad, which autograd made unseen
            return self._mark(value)
        answers = {"device": self.device, f"is_{self.device.type}": True, "is_cpu": False}
        return answers.get(getattr(getter.__self__, "__name__", ""), value)

    def _transfer(self, name: str, tensor: torch.Tensor, args: Any, kwargs: Any) -> torch.Tensor:
        if name in ("cuda", "cpu"):
            return self._move(tensor, name == "cuda")
        device, dtype = kwargs.get("device"), kwargs.get("dtype")
        for argument in args:
            if isinstance(argument, torch.Tensor):
                device, dtype = self.device if on_gpu(argument) else argument.device, argument.dtype
            elif isinstance(argument, torch.dtype):
                dtype = argument
            elif argument is not None and not isinstance(argument, bool):
                device = argument
        if device is not None and torch.device(device).type == "meta":
            return tensor.to(device, dtype)
        gpu = on_gpu(tensor) if device is None else self._is_gpu(device)
        return self._move(tensor.to(dtype=dtype, copy=kwargs.get("copy", False)), gpu, tensor)

    def _move(self, tensor: torch.Tensor, gpu: bool, source: Any = None) -> torch.Tensor:
        """`source` is the tensor that `tensor` was converted from, if it was."""
        if on_gpu(tensor) != gpu and (source is None or source is tensor):
            tensor = tensor.clone()
        return self._mark(tensor) if gpu else tensor

    def _mark(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.device.type == "mps" and tensor.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        tensor.untyped_storage().on_gpu = True
        return tensor

    def _is_gpu(self, device: Any) -> bool:
        return isinstance(device, int) or torch.device(device).type == self.device.type

    def _check(self, name: str, inputs: list[torch.Tensor], args: Any, kwargs: Any) -> None:
        """Raise where PyTorch does for a call with a tensor on the GPU, in PyTorch's words."""
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(
                f"can't convert {self.device} device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        if name in INDEXING and on_gpu(args[0]):  # the indices may be on the CPU
            inputs = tensors_in(args[2:3])
        if any(tensor.ndim and not on_gpu(tensor) for tensor in inputs):  # so may a scalar
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{self.device} and cpu!"
            )
        if name == "scaled_dot_product_attention":
            self._check_attention(*args, **kwargs)

    def _check_attention(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attn_mask: torch.Tensor | None = None,
        dropout_p: float = 0.0,
        *_: Any,
        **__: Any,
    ) -> None:
        if self.device.type == "mps":
            if dropout_p and not query.requires_grad:
                raise NotImplementedError(
                    "scaled_dot_product_attention for MPS does not support dropout."
                )
        elif attn_mask is not None and attn_mask.dtype not in (torch.bool, query.dtype):
            raise RuntimeError("invalid dtype for bias - should match query's dtype")

    def _run_on_gpu(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if name in RANDOM:
            if kwargs.get("generator") is not None:
                raise RuntimeError(
                    f"Expected a '{self.device.type}' device type for generator but found 'cpu'"
                )
            with self._own_random_numbers():
                return function(*args, **kwargs)
        try:
            return function(*args, **kwargs)
        except IndexError:
            if name in CHECKED_IN_THE_KERNEL and self.device.type == "cuda":
                raise RuntimeError("CUDA error: device-side assert triggered") from None
            raise

    @contextlib.contextmanager
    def _own_random_numbers(self) -> Iterator[None]:
        cpu_state = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(cpu_state)

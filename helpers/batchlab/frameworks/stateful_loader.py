"""`BatchLoader` for code that asks for torchdata's class. Its state is the cursor's."""

from collections.abc import Mapping
from typing import Any

from torchdata.stateful_dataloader import StatefulDataLoader

from batchlab.frameworks.torch_loader import BatchLoader


class StatefulBatchLoader(BatchLoader, StatefulDataLoader):
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state != {}:  # torchdata's way to say that there is nothing to resume
            super().load_state_dict(state)

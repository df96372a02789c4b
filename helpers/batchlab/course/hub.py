"""Asking the Hugging Face Hub a question without waiting minutes for a dead connection."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

PATIENCE_SECONDS = 7.0


def ask(question: Callable[[], object]) -> None:
    """Raise whatever `question` raises, or TimeoutError once patience runs out."""
    outcome: Future[object] = Future()

    def work() -> None:
        try:
            outcome.set_result(question())
        except Exception as error:
            outcome.set_exception(error)

    # A request's own time limit covers neither name look-ups nor the library's retries.
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(PATIENCE_SECONDS)
    if not outcome.done():
        raise TimeoutError(f"no answer within {PATIENCE_SECONDS:.0f} seconds")
    outcome.result()

"""The course's one way to the Hugging Face Hub: a quick probe, then the client's own patience.

The client retries for minutes, which suits a busy Hub and not a dead connection, so `probe` first
tells the two apart. Lessons also call `from_pretrained` and `load_dataset` themselves, and those
ask the Hub about files that they have already. Hooks on the client's session therefore watch the
replies. Once the Hub is in trouble, a request that the cache can answer fails at once as if
offline, which sends the library to its cache. Any other request still goes out, and waits its turn.
"""

import contextlib
import logging
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from batchlab.arguments import first_line
from batchlab.course.notices import notice

PATIENCE_SECONDS, ATTEMPTS = 7.0, 3
LIMITED, SERVER_ERRORS = 429, (500, 502, 503, 504)
_MODEL_FILE = re.compile(r"/(?!api/|datasets/)(.+?)/resolve/([^/]+)/(.+)")
_MODEL_QUESTION = re.compile(r"/api/models/(.+?)(?:/(?:tree|revision)/.*)?")
_DATASET = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)")
Result = TypeVar("Result")


@dataclass
class _Session:
    in_trouble: bool = False
    downloading: bool = False
    refusals: int = 0
    told_of_limit: bool = False
    vault_held_shut: bool = False
    cached_datasets: set[str] = field(default_factory=set)


_session = _Session()


def probe(repo: str, repo_type: str = "model") -> bool:
    """True if the Hub will serve the repository now, and False if it asks us to wait.

    Raises if the repository is not to be had, or the Hub is down or silent.
    """
    from huggingface_hub import hf_hub_url, utils

    _watch()
    _session.in_trouble = False
    file = "config.json" if repo_type == "model" else "README.md"
    url = hf_hub_url(repo, file, repo_type=repo_type)
    shut = _session.vault_held_shut
    reply = _ask(url)
    if reply.status_code == 401 and shut:  # it may be private, and the reply has opened the vault
        reply = _ask(url)
    lacks_the_file = reply.headers.get("X-Error-Code") == "EntryNotFound"
    if reply.status_code >= 400 and reply.status_code != LIMITED and not lacks_the_file:
        utils.hf_raise_for_status(reply)
    _session.in_trouble = reply.status_code == LIMITED
    return not _session.in_trouble


def download(repo: str, repo_type: str, work: Callable[[], Result]) -> Result:
    """Do `work`, which downloads from the repository, however long the Hub makes us wait."""
    _session.downloading = True
    try:
        if not probe(repo, repo_type):
            _wait(repo, repo_type)
        return _persist(repo, repo_type, work)
    finally:
        _session.downloading = False


def _persist(repo: str, repo_type: str, work: Callable[[], Result]) -> Result:
    # The client retries each file by itself, but not the questions that it asks about a repository.
    for _ in range(ATTEMPTS - 1):
        refusals = _session.refusals
        try:
            return work()
        except Exception:
            if _session.refusals == refusals:
                raise
        finally:
            _watch()
        _wait(repo, repo_type)
    return work()


@contextlib.contextmanager
def from_cache(hub_id: str) -> Iterator[None]:
    """Inside, `load_dataset` of this id reads the cache or fails, and makes no request."""
    _watch()
    was, _session.in_trouble = _session.in_trouble, True
    known = set(_session.cached_datasets)
    _session.cached_datasets.add(hub_id)
    try:
        yield
    finally:
        _session.in_trouble, _session.cached_datasets = was, known


def trust_cache(hub_id: str) -> None:
    """From now on `load_dataset` of this id goes straight to the cache if the Hub is in trouble."""
    _session.cached_datasets.add(hub_id)


def status_of(error: BaseException) -> int | None:
    """The status of the reply behind one of the client's errors, if there was a reply."""
    return getattr(getattr(_unwrapped(error), "response", None), "status_code", None)


def cause_of(error: BaseException) -> str:
    return first_line(_unwrapped(error))


def _unwrapped(error: BaseException) -> BaseException:
    """The client reports most failures of a download as a file that is not in the cache."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    return (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error


def _ask(url: str) -> Any:
    from huggingface_hub import utils

    headers = utils.build_hf_headers()  # outside the time limit, since Colab may show a dialog
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            outcome.set_result(
                utils.http_backoff(
                    "HEAD",
                    url,
                    headers=headers,
                    retry_on_status_codes=SERVER_ERRORS,
                    extensions={"probe": True},
                    max_retries=2,
                    retry_on_exceptions=(),
                    timeout=PATIENCE_SECONDS + 1,
                )
            )
        except Exception as error:
            outcome.set_exception(error)

    # A request's own time limit does not cover the look-up of a name.
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(PATIENCE_SECONDS)
    if outcome.done() and not outcome.exception():
        return outcome.result()
    _session.in_trouble = True
    if outcome.done():
        outcome.result()
    raise TimeoutError(f"no answer within {PATIENCE_SECONDS:.0f} seconds")


def _wait(repo: str, repo_type: str) -> None:
    """The client sleeps for as long as the Hub's reply says, and raises when it gives up."""
    from huggingface_hub import constants, utils

    url = f"{constants.ENDPOINT}/api/{repo_type}s/{repo}"
    statuses, headers = (LIMITED, *SERVER_ERRORS), utils.build_hf_headers()
    utils.http_backoff("GET", url, headers=headers, retry_on_status_codes=statuses, timeout=60)
    _session.in_trouble = False


def _watch() -> None:
    """Safe to repeat, and needs repeating: the client makes a new session after a failure."""
    import huggingface_hub as hf

    hooks = hf.get_session().event_hooks
    if _before not in hooks["request"]:
        hooks["request"].append(_before)
        hooks["response"].append(_after)
        _shut_colab_vault(True)
        # It would log every retry in red. One notice of ours says the same.
        logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)


def _before(request: Any) -> None:
    from huggingface_hub.errors import OfflineModeIsEnabled

    if _session.in_trouble and not _session.downloading and _cache_can_answer(request):
        raise OfflineModeIsEnabled("The Hub is busy or out of reach, so its cached copy is used.")


def _after(reply: Any) -> None:
    if reply.status_code == 401:
        _shut_colab_vault(False)
    if reply.status_code not in (LIMITED, *SERVER_ERRORS):
        return
    _session.in_trouble = True
    _session.refusals += 1
    _before(reply.request)  # or the client would sleep, and only then be sent to the cache
    will_wait = reply.status_code == LIMITED and "probe" not in reply.request.extensions
    if will_wait and not _session.told_of_limit:
        _session.told_of_limit = True
        notice(
            "The Hub is limiting requests from this network.",
            "The download is waiting its turn, which can take five minutes. A class can avoid "
            "this with a prefetched folder: see docs/setup.md.",
        )


def _cache_can_answer(request: Any) -> bool:
    from huggingface_hub import try_to_load_from_cache as cached

    path = request.url.path
    if request.method not in ("GET", "HEAD") or "probe" in request.extensions:
        return False
    if dataset := _DATASET.match(path):
        return dataset[1] in _session.cached_datasets
    if file := _MODEL_FILE.fullmatch(path):  # the cache also knows which files a model lacks
        return cached(file[1], file[3], revision=file[2]) is not None
    # transformers can do without the answers, which cannot be said of every caller.
    optional = request.headers.get("user-agent", "").startswith("transformers/")
    model = _MODEL_QUESTION.fullmatch(path)
    return bool(optional and model and isinstance(cached(model[1], "config.json"), str))


def _shut_colab_vault(shut: bool) -> None:
    """On Colab the client asks the notebook's secrets for HF_TOKEN, which may open a dialog.

    Public files need no token, so it is told that it has asked already, until the Hub answers 401.
    The public switch, HF_HUB_DISABLE_IMPLICIT_TOKEN, would also ignore a token from `login`.
    """
    from huggingface_hub.utils import _auth

    if shut and not getattr(_auth, "_IS_GOOGLE_COLAB_CHECKED", True):
        _auth._IS_GOOGLE_COLAB_CHECKED = _session.vault_held_shut = True
    elif not shut and _session.vault_held_shut:
        _auth._IS_GOOGLE_COLAB_CHECKED = _session.vault_held_shut = False

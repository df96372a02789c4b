"""Checking whether the Hugging Face Hub is available, and downloading from it.

The Hub's client retries for minutes. That suits a rate limit but not a dead connection, so a quick
probe first tells the two apart.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from batchlab.arguments import first_line
from batchlab.course import patches
from batchlab.course.patches import RATE_LIMITED, SERVER_ERRORS, UNAUTHORIZED

TIMEOUT_SECONDS, ATTEMPTS = 7, 3
Result = TypeVar("Result")


def probe(repo: str, repo_type: str = "model") -> bool:
    """Return True if the Hub serves the repository now, and False if it is rate limiting.

    Raises if the repository is missing or private, or if the Hub is down or does not respond.
    """
    from huggingface_hub import hf_hub_url, utils

    patches.add_hub_hooks()
    file = "config.json" if repo_type == "model" else "README.md"
    url = hf_hub_url(repo, file, repo_type=repo_type)
    response = _head(url)
    if response.status_code == UNAUTHORIZED:  # on Colab, a second request has the user's token
        response = _head(url)
    if response.status_code == RATE_LIMITED:
        return False
    if response.headers.get("X-Error-Code") != "EntryNotFound":
        utils.hf_raise_for_status(response)
    return True


def download(repo: str, repo_type: str, fetch: Callable[[], Result]) -> Result:
    """Call `fetch`, which downloads from the repository, and wait out any rate limit."""
    patches.local_files_only.pop(repo, None)
    if not probe(repo, repo_type):
        _wait_for_hub(repo, repo_type)
    # The client retries each file, but not its requests for a repository's metadata.
    for _ in range(ATTEMPTS - 1):
        with contextlib.suppress(Exception):
            return fetch()
        _wait_for_hub(repo, repo_type)
    return fetch()


def fall_back_to_cache(repos: Sequence[str], repo_type: str) -> None:
    """Probe once. If the Hub is unavailable, later loads of these cached repositories skip it."""
    patches.add_hub_hooks()
    if not repos:
        return
    patches.local_files_only.update(dict.fromkeys(repos, False))
    try:
        probe(repos[0], repo_type)  # for a cached repository, a rate limit raises too
    except Exception:  # the Hub's client raises its HTTP library's errors and its own
        patches.local_files_only.update(dict.fromkeys(repos, True))


@contextlib.contextmanager
def local_files_only(repo: str) -> Iterator[None]:
    """Make no request for this repository. `load_dataset` has no argument for that."""
    patches.add_hub_hooks()
    previous = patches.local_files_only.copy()
    patches.local_files_only[repo] = True
    try:
        yield
    finally:
        patches.local_files_only = previous


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind one of the client's errors, if there was a response."""
    return getattr(getattr(_unwrap(error), "response", None), "status_code", None)


def cause_of(error: BaseException) -> str:
    return first_line(_unwrap(error))


def _unwrap(error: BaseException) -> BaseException:
    """The client reports most failed downloads as a file that is not in the cache."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    return (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error


def _head(url: str) -> Any:
    from huggingface_hub import utils

    # In a thread, since the timeout of a request does not cover the DNS lookup.
    pool = ThreadPoolExecutor(1)
    request = pool.submit(
        utils.http_backoff,
        "HEAD",
        url,
        headers=utils.build_hf_headers(),
        max_retries=2,
        retry_on_status_codes=SERVER_ERRORS,
        retry_on_exceptions=(),
        timeout=TIMEOUT_SECONDS + 1,
    )
    pool.shutdown(wait=False)
    if not wait([request], TIMEOUT_SECONDS).done:
        raise TimeoutError(f"no answer within {TIMEOUT_SECONDS} seconds")
    return request.result()


def _wait_for_hub(repo: str, repo_type: str) -> None:
    """The client sleeps for as long as the Hub's response says, and raises when it gives up."""
    from huggingface_hub import constants, utils

    utils.http_backoff(
        "GET",
        f"{constants.ENDPOINT}/api/{repo_type}s/{repo}",
        headers=utils.build_hf_headers(),
        retry_on_status_codes=(RATE_LIMITED, *SERVER_ERRORS),
        retry_on_exceptions=(),
        timeout=60,
    )

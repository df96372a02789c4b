"""Loading models from a Hub that is busy, down or silent, and on Colab."""

import re
import threading
from pathlib import Path

import pytest

import batchlab
from fake_hub import COLAB, DOWN, LIMITED, LIMITED_FOR_LONG, failing, like_the_hub
from support import python

pytestmark = pytest.mark.slow
LESSON = """
import batchlab, huggingface_hub as hf
from transformers import AutoModel, AutoTokenizer

def load():
    AutoModel.from_pretrained(batchlab.TINY_BERT)
    print(len(AutoTokenizer.from_pretrained(batchlab.TINY_BERT)))

def hub_becomes(state):
    hf.get_session().get(f"{hf.constants.ENDPOINT}/state/{state}")
"""
WITH_TOKEN = """
import batchlab, huggingface_hub as hf
batchlab.setup(frameworks=())
hf.hf_hub_download("openai-community/gpt2", "config.json")
print(hf.utils.build_hf_headers().get("authorization"))
"""


@pytest.fixture
def changing_hub(serve):
    """Starts a Hub whose state a lesson changes. Returns it, and each state's requests."""
    over = threading.Event()

    def start(**states):
        states |= {"silent": lambda _: over.wait(300) and DOWN, "well": like_the_hub}
        requests, history = {name: [] for name in states}, ["well"]

        def respond(path):
            if path.startswith("/state/"):
                history.append(path.removeprefix("/state/"))
                return 200, {}, b""
            requests[history[-1]].append(path)
            return states[history[-1]](path)

        return serve(respond), requests

    yield start
    over.set()


def run_lesson(steps, hub, home):
    """The time limit is shorter than one wait for LIMITED_FOR_LONG."""
    return python("-c", LESSON + steps, HF_ENDPOINT=hub, HF_HOME=home, timeout=280)


def test_a_lesson_s_own_loads_outlast_a_refusal_and_then_use_the_cache(changing_hub, tmp_path):
    limited, down = failing(LIMITED_FOR_LONG), failing(DOWN)
    flaky = failing(DOWN, "vocab.txt", times=2)
    hub, requests = changing_hub(flaky=flaky, after_setup=limited, limited=limited, down=down)
    steps = """
hub_becomes("flaky"), batchlab.setup()
hub_becomes("after_setup"), load()
for state in ("limited", "down", "silent"):
    hub_becomes(state), batchlab.setup(), load()
"""
    result = run_lesson(steps, hub, tmp_path)
    assert (result.stdout, result.stderr) == ("30522\n" * 4, "")
    assert len(requests["after_setup"]) < 10, requests
    assert [len(requests[state]) for state in ("limited", "down", "silent")] == [1, 1, 1]


def test_what_is_not_cached_still_downloads_after_a_failed_probe(changing_hub, tmp_path):
    hub, _ = changing_hub(down=failing(DOWN), busy=failing(LIMITED, "gpt2/resolve", times=2))
    steps = """
batchlab.setup(frameworks=())
hub_becomes("down"), batchlab.setup(frameworks=())
hub_becomes("busy"), print(len(AutoTokenizer.from_pretrained("openai-community/gpt2")))
hub_becomes("well"), hf.hf_hub_download(batchlab.TINY_BERT, "model.safetensors", local_dir=FOLDER)
batchlab.setup(frameworks=()), print(hf.model_info(batchlab.TINY_BERT).id)
"""
    result = run_lesson(steps.replace("FOLDER", repr(str(tmp_path / "copy"))), hub, tmp_path)
    assert result.stdout.endswith(f"50257\n{batchlab.TINY_BERT}\n"), result.stderr
    assert result.stdout.count("waiting its turn") == 1


def test_a_vocabulary_that_never_comes_is_an_error_in_setup(serve, tmp_path):
    hub = serve(failing((403, {}, b""), "vocab.txt"))
    result = python("-c", WITH_TOKEN, HF_ENDPOINT=hub, HF_HOME=tmp_path)
    assert re.search("could not be downloaded.*403", result.stderr.splitlines()[-1])
    # A mirror's 404 may lack the Hub's headers, and still means that the model has no such file.
    mirror = serve(failing((404, {}, b""), "tokenizer"))
    assert python("-c", WITH_TOKEN, HF_ENDPOINT=mirror, HF_HOME=tmp_path).returncode == 0


def test_colab_is_asked_for_its_token_only_when_the_hub_wants_one(serve, tmp_path):
    fresh = {"HF_HOME": tmp_path, "HF_TOKEN": ""}
    public = python("-c", COLAB + WITH_TOKEN, HF_ENDPOINT=serve(like_the_hub), **fresh)
    assert public.stdout.endswith("ready.\nNone\n") and "DIALOG" not in public.stdout, public.stderr
    private = serve(failing((401, {"X-Error-Code": "RepoNotFound"}, b""), "config.json", times=1))
    asked = python("-c", COLAB + WITH_TOKEN, HF_ENDPOINT=private, **fresh)
    assert asked.stdout.endswith("DIALOG HF_TOKEN\nready.\nBearer hf_made_up\n"), asked.stderr


def test_what_a_learner_takes_to_work_knows_nothing_of_the_course():
    package = Path(batchlab.__file__).parent
    entrances = {package / "__init__.py", package / "__main__.py"}
    for path in set(package.rglob("*.py")) - entrances - set((package / "course").rglob("*.py")):
        imports = re.findall(r"^\s*(?:from|import) .*", path.read_text("utf-8"), re.MULTILINE)
        assert not any(re.search(r"\bcourse\b", line) for line in imports), path

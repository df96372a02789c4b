"""Models from a Hub that is busy, and from a Colab that guards its token."""

import re
from pathlib import Path

import pytest

import batchlab
from fake_hub import DOWN, LIMITED, failing, like_the_hub
from support import python

pytestmark = pytest.mark.slow
LESSON = """
import batchlab
settings = batchlab.setup()
from transformers import AutoModel, AutoTokenizer
AutoModel.from_pretrained(settings.checkpoint)
print(len(AutoTokenizer.from_pretrained(settings.checkpoint)))
"""
# What huggingface_hub looks at to know Colab, and what it calls to read a notebook's secret.
COLAB = """
import builtins, sys, types
builtins.get_ipython = lambda: "<google.colab._shell.Shell object>"
colab = sys.modules["google.colab"] = types.ModuleType("google.colab")
colab.__spec__ = __import__("importlib.machinery").machinery.ModuleSpec("google.colab", None)
colab.userdata = types.SimpleNamespace(get=lambda name: print("DIALOG", name) or "hf_made_up")
sys.modules["google.colab.errors"] = types.SimpleNamespace(Error=Exception)
"""
WITH_TOKEN = """
import batchlab, huggingface_hub as hf
batchlab.setup(frameworks=())
hf.hf_hub_download("openai-community/gpt2", "config.json")
print(hf.utils.build_hf_headers().get("authorization"))
"""


def test_a_lesson_s_own_loads_outlast_a_refusal_and_then_use_the_cache(serve, tmp_path):
    first = serve(failing(DOWN, "vocab.txt", times=2))
    result = python("-c", LESSON, HF_ENDPOINT=first, HF_HOME=tmp_path)
    assert result.stdout == "30522\n", result.stderr

    requests = []  # the limit is reached only after setup
    limited = serve(lambda p: requests.append(p) or (LIMITED if requests[1:] else like_the_hub(p)))
    result = python("-c", LESSON, HF_ENDPOINT=limited, HF_HOME=tmp_path)
    assert (result.stdout, len(requests)) == ("30522\n", 2), (result.stderr, requests)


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

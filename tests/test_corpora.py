import shutil
import threading

import pytest

import batchlab
from batchlab.course.bundled import SAMPLE
from fake_hub import like_the_hub
from support import python

HUB_ID = "legacy-datasets/banking77"
LOAD = "import batchlab; print(batchlab.load_corpus('intents')['train'].features['label'].names[0])"


def load_from(hub, home, data=""):
    offline = {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return python("-c", LOAD, HF_ENDPOINT=hub, HF_HOME=home, BATCHLAB_DATA=data, **offline)


def test_a_hub_that_serves(serve, tmp_path):
    result = load_from(serve(like_the_hub), tmp_path)
    assert result.stdout.endswith("from the Hugging Face Hub\nticket_buy\n"), result.stderr
    assert "sample" not in result.stdout


def test_a_hub_that_says_404_falls_back_only_by_default(serve, tmp_path):
    hub = serve(lambda _: (404, {}, b""))
    notice, origin, _ = load_from(hub, tmp_path).stdout.splitlines()
    assert "404" in notice and origin.endswith("from the synthetic sample")
    refused = load_from(hub, tmp_path, "hub")
    assert refused.stderr.splitlines()[-1].startswith("ValueError: The Hub did not give")


def test_a_silent_hub_is_given_up(serve, tmp_path):
    over = threading.Event()
    result = load_from(serve(lambda _: over.wait(300) and (503, {}, b"")), tmp_path)
    over.set()
    assert "no answer within 7 seconds" in result.stdout and "synthetic sample" in result.stdout


def test_a_folder_never_falls_back(monkeypatch, tmp_path, capsys):
    shutil.copytree(SAMPLE / HUB_ID, tmp_path / HUB_ID)
    monkeypatch.setenv("BATCHLAB_DATA", str(tmp_path))
    assert batchlab.dataset_path(HUB_ID) == str(tmp_path / HUB_ID)
    assert set(batchlab.load_corpus("intents")) == {"train", "validation"}
    assert f"from {tmp_path}" in capsys.readouterr().out
    with pytest.raises(ValueError, match="holds no dataset 'nyu-mll/glue'"):
        batchlab.load_corpus("pairs")


def test_an_unknown_corpus():
    with pytest.raises(ValueError, match="'mrpc', which is unknown. Use one of: pairs"):
        batchlab.load_corpus("mrpc")

import pytest

import batchlab
from batchlab.course.checkpoints import learning_rate_for
from support import numbered, python


def test_setup_seeds_and_reports():
    import numpy as np
    import torch

    draws = []
    for seed in (3, 3, 4):
        settings = batchlab.setup(seed)
        draws.append((torch.rand(1).item(), np.random.rand()))
    assert draws[0] == draws[1] != draws[2]
    assert (settings.checkpoint, settings.learning_rate) == (batchlab.TINY_BERT, 3e-4)
    assert learning_rate_for(768) == 3e-5


@pytest.mark.slow
def test_a_torch_lesson_leaves_tensorflow_unimported():
    code = "import batchlab, sys; batchlab.setup(); print('tensorflow' in sys.modules)"
    assert python("-c", code).stdout.strip() == "False"


def test_subset_follows_the_size(monkeypatch):
    rows = numbered([1] * 50)
    assert len(batchlab.setup().subset(rows, 10)) == 10
    monkeypatch.setenv("BATCHLAB_SIZE", "full")
    assert len(batchlab.setup().subset(rows, 10)) == 50


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("BATCHLAB_SIZE", "huge", "quick, full"),
        ("BATCHLAB_DEVICE", "tpu", "auto, cpu, cuda, mps"),
        ("BATCHLAB_DATA", "smaple", "no folder.*Use hub, sample"),
        ("BATCHLAB_DEVISE", "cpu", "BATCHLAB_DEVISE is not a setting.*BATCHLAB_DEVICE"),
    ],
)
def test_an_unknown_setting(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=message):
        batchlab.setup()


def test_an_absent_device_and_an_unknown_framework(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setenv("BATCHLAB_DEVICE", "cuda")
    with pytest.raises(ValueError, match="finds no such device. Use auto or cpu"):
        batchlab.setup()
    with pytest.raises(ValueError, match="torch, tensorflow"):
        batchlab.setup(frameworks=["jax"])


def test_a_folder_that_holds_no_bert(monkeypatch, tmp_path):
    monkeypatch.setenv("BATCHLAB_MODEL", str(tmp_path))
    with pytest.raises(ValueError, match="has no config.json"):
        batchlab.setup()
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(ValueError, match="of type 'gpt2'"):
        batchlab.setup()


@pytest.mark.slow
def test_a_model_that_cannot_be_downloaded(serve, tmp_path):
    hub = serve(lambda _: (404, {}, b""))
    result = python("-c", "import batchlab; batchlab.setup()", HF_ENDPOINT=hub, HF_HOME=tmp_path)
    assert result.stderr.count("Traceback") == 1
    message = result.stderr.splitlines()[-1]
    assert "could not be downloaded" in message and "404" in message and "BATCHLAB_MODEL" in message


def test_expect_error_shows_the_cause_and_accepts_nothing_else(capsys):
    with batchlab.expect_error(ValueError, "as_list( is bad"):
        raise ValueError("in user code:\n  file.py\n  \x1b[1mas_list( is bad here\x1b[0m\nmore")
    assert capsys.readouterr().out == "ValueError: as_list( is bad here\n"
    with pytest.raises(AssertionError, match="without one"), batchlab.expect_error(KeyError, "x"):
        pass
    with pytest.raises(AssertionError, match="but got"), batchlab.expect_error(KeyError, "x"):
        raise KeyError("y")
    with pytest.raises(TypeError), batchlab.expect_error(KeyError, "x"):
        raise TypeError("x")

"""A fine-tuned model as a folder that holds all that is needed to use it."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchlab.arguments import first_line, one_of, whole_number
from batchlab.files.opening import PathLike
from batchlab.frameworks.keras_forward import is_keras

FORMAT = 1
DESCRIPTION, KERAS_FILE = "batchlab.json", "model.keras"
HEADS = {
    "classify": "AutoModelForSequenceClassification",
    "multi_label": "AutoModelForSequenceClassification",
    "regress": "AutoModelForSequenceClassification",
    "tag": "AutoModelForTokenClassification",
    "causal_lm": "AutoModelForCausalLM",
}
_FIELDS = ("task", "label_names", "max_length", "pairs", "scale")


@dataclass(frozen=True, repr=False)
class SavedModel:
    """A regression's score is `scale[0] + scale[1] * output`. `pairs` is None if not recorded."""

    model: Any
    tokenizer: Any
    task: str
    label_names: list[str]
    max_length: int
    pairs: bool | None
    scale: Sequence[float]

    def __repr__(self) -> str:
        labels = f", {len(self.label_names)} labels" if self.label_names else ""
        return f"<saved model: {self.task}{labels}, up to {self.max_length} tokens>"


def save_model(
    folder: PathLike,
    model: Any,
    tokenizer: Any,
    *,
    task: str,
    max_length: int,
    label_names: Sequence[str] = (),
    pairs: bool = False,
    scale: Sequence[float] = (0.0, 1.0),
) -> Path:
    """Save a transformers or Keras model in a new folder, which appears only once it is whole."""
    description = {
        "format": FORMAT,
        "framework": "tensorflow" if is_keras(model) else "torch",
        "task": one_of("task", task, HEADS),
        "label_names": [str(name) for name in label_names],
        "max_length": whole_number("max_length", max_length, 3),
        "pairs": bool(pairs),
        "scale": [float(value) for value in scale],
    }
    if task in ("classify", "multi_label", "tag"):
        outputs = model.output.shape[-1] if is_keras(model) else model.config.num_labels
        if len(label_names) != outputs:
            raise ValueError(
                f"The model has {outputs} outputs, and label_names has {len(label_names)} names. "
                "Give the name of each class, in the order of their numbers."
            )
    target = Path(folder).expanduser()
    if target.exists():
        raise ValueError(f"{target} exists. Give a new name, such as unused_path({str(target)!r}).")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving-") as beside:
            (draft := Path(beside, "draft")).mkdir()
            _write_weights(model, draft)
            tokenizer.save_pretrained(draft)
            text = json.dumps(description, indent=2, ensure_ascii=False)
            (draft / DESCRIPTION).write_text(text, encoding="utf-8")
            draft.rename(target)
    except OSError as error:
        raise ValueError(
            f"Cannot save in {target} ({first_line(error)}). Free space, or name another folder."
        ) from None
    return target


def _write_weights(model: Any, folder: Path) -> None:
    if is_keras(model):
        import keras

        keras.Model(model.input, model.output).save(folder / KERAS_FILE)  # without its optimizer
    else:
        model.save_pretrained(folder)


def load_model(folder: PathLike, *, device: str = "cpu") -> SavedModel:
    """Open what `save_model` wrote, or lesson 14 before it. `device` is for a torch model."""
    import transformers

    source = Path(folder).expanduser()
    in_keras = (source / KERAS_FILE).is_file()
    if not in_keras and not (source / "config.json").is_file():
        raise ValueError(
            f"There is no saved model in {source.resolve()}. Name the folder that it was saved in."
        )
    # Given no files, transformers makes a tokenizer of special tokens alone.
    if not (source / "tokenizer.json").is_file():
        raise _damaged(source, "it lacks tokenizer.json")
    described = _description(source) if (source / DESCRIPTION).is_file() else None
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        if in_keras:
            import keras
            import keras_hub  # noqa: F401 (it registers the layers)

            model = keras.saving.load_model(source / KERAS_FILE, compile=False)
            described = described or _unmarked_keras(source, model)
        else:
            described = described or _unmarked_torch(source)
            kind = getattr(transformers, HEADS[described["task"]])
            model = kind.from_pretrained(source, dtype="float32")
    except ImportError:
        raise
    except Exception as error:  # each library has its own kinds for a file cut short
        raise _damaged(source, first_line(error)) from None
    return SavedModel(model if in_keras else model.to(device), tokenizer, **described)


def _description(folder: Path) -> dict[str, Any]:
    try:
        stored = json.loads((folder / DESCRIPTION).read_bytes())
        if (version := stored["format"]) == FORMAT:
            return {name: stored[name] for name in _FIELDS}
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, f"{DESCRIPTION} gave {first_line(error)}") from None
    raise ValueError(
        f"{folder} has format {version!r}, and this batchlab reads {FORMAT}. Upgrade batchlab."
    )


def _unmarked_torch(folder: Path) -> dict[str, Any]:
    config = json.loads((folder / "config.json").read_bytes())
    head = config["architectures"][0]
    if not head.endswith("Classification") or config.get("problem_type") not in (
        None,
        "single_label_classification",
    ):
        raise ValueError(f"it lacks {DESCRIPTION}")
    names = [config["id2label"][str(n)] for n in range(len(config["id2label"]))]
    return _unmarked(head.endswith("TokenClassification"), names, config["max_position_embeddings"])


def _unmarked_keras(folder: Path, model: Any) -> dict[str, Any]:
    names = json.loads((folder / "labels.json").read_bytes())
    (limit,) = {x.max_sequence_length for x in model.layers if hasattr(x, "max_sequence_length")}
    return _unmarked(len(model.output.shape) == 3, names, limit)


def _unmarked(tagger: bool, names: list[str], limit: int) -> dict[str, Any]:
    """A folder from before the formats has no record of its limit, so the model's own serves."""
    values = ("tag" if tagger else "classify", names, limit, None, (0.0, 1.0))
    return dict(zip(_FIELDS, values, strict=True))


def _damaged(folder: Path, cause: str) -> ValueError:
    return ValueError(f"The saved model in {folder} is not whole ({cause}). Copy or save it again.")

"""From whatever a user calls their model to a `Classifier`."""

import os
from pathlib import Path
from typing import Any

from workbench.classifiers.base import Classifier
from workbench.classifiers.functions import EstimatorClassifier, FunctionClassifier
from workbench.classifiers.ours import ModelClassifier
from workbench.data.classes import Classes
from workbench.errors import WorkbenchError

_CLASSIFYING_PIPELINES = "text-classification", "sentiment-analysis"


def _comes_from(model: object, *packages: str) -> bool:
    """Whether the model's class, or a base of it, is from one of these packages.

    It goes by the names of modules, since importing the packages would take seconds.
    """
    return any(kind.__module__.split(".")[0] in packages for kind in type(model).__mro__)


def _estimator_behind(model: Any) -> Any | None:
    """The estimator that `model` is, or whose `predict_proba` or `predict` it is; else None."""
    if getattr(model, "__name__", "") in ("predict_proba", "predict"):
        model = getattr(model, "__self__", None)
    is_estimator = hasattr(model, "fit") or hasattr(model, "classes_")
    return model if is_estimator and hasattr(model, "predict") else None


def _from_transformers(model: Any) -> Classifier:
    """`model` is a folder, a hub name, a loaded model or a pipeline."""
    from workbench.classifiers.hub import HubClassifier
    from workbench.models.loading import read_classifier, tokenizer_for
    from workbench.models.pretrained import find_folder

    if isinstance(model, str | os.PathLike):
        folder = find_folder(os.fspath(model))
        loaded = read_classifier(folder)
        return HubClassifier(loaded, tokenizer_for(loaded, folder))
    if hasattr(model, "config"):
        return HubClassifier(model, tokenizer_for(model))
    if getattr(model, "task", None) not in _CLASSIFYING_PIPELINES:
        raise WorkbenchError(
            f"This {type(model).__name__} is no text-classification pipeline. Wrap it in a "
            "function from a list of texts to their probabilities."
        )
    return HubClassifier(model.model, model.tokenizer)


def as_classifier(model: object, classes: Classes | None = None) -> Classifier:
    """Wrap any kind of model. A folder or a hub name is loaded, and a torch module that is not of
    transformers or peft must be one of this package's.

    `classes` are the table's. Only a function needs them, to have its answers read.
    """
    if isinstance(model, Classifier):
        return model
    if isinstance(model, str | os.PathLike) or _comes_from(model, "transformers", "peft"):
        return _from_transformers(model)
    if _comes_from(model, "torch"):
        return ModelClassifier(model)
    estimator = _estimator_behind(model)
    if estimator is not None:
        return EstimatorClassifier(estimator)
    if callable(model):
        return FunctionClassifier(model, classes)
    raise WorkbenchError(
        "Expected a classifier: a transformers folder, hub name, model or pipeline, a scikit-learn "
        f"estimator, or a function. This is {type(model).__name__} {model!r:.40}."
    )


def name_of(model: Any) -> str:
    """What to call a classifier that was given without a name."""
    if _comes_from(model, "transformers", "peft"):
        inner = model if hasattr(model, "config") else getattr(model, "model", model)
        model = getattr(inner, "name_or_path", "") or inner
    if isinstance(model, str | os.PathLike):
        return Path(model).resolve().name
    estimator = _estimator_behind(model)
    if estimator is not None:
        steps = getattr(estimator, "steps", [("", estimator)])
        _, last_step = steps[-1]  # A scikit-learn pipeline is named after its classifier.
        return type(last_step).__name__
    name = str(getattr(model, "__name__", type(model).__name__))
    return "function" if name == "<lambda>" else name

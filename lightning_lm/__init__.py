"""PyTorch Lightning plugins and a model zoo. Names load on first use, so importing the package is free."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from lightning_lm.errors import REMOVED, needs_whole_package, unknown

__version__ = "0.1.0"

# ONNX Runtime sends telemetry unless it finds this when it is imported, by us or by a library that we call.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "BaseData": "core.data",
    "BaseModule": "core.module",
    "Prediction": "core.prediction",
    "Predictor": "core.predictor",
    "MLSTM": "models.mlstm.layer",
    "MLSTMClassifier": "models.mlstm.classifier",
    "MLSTMLanguageModel": "models.mlstm.module",
    "MLSTMTransfer": "models.mlstm.transfer",
    "LanguageModelData": "models.mlstm.data",
    "TextClassificationData": "tasks.classification.data",
    "SceneTextData": "models.scene_text.data",
    "SceneTextHead": "models.scene_text.heads",
    "SceneTextRecognizer": "models.scene_text.module",
    "TextDetector": "models.text_detector.module",
    "TextDetectorData": "models.text_detector.data",
    "TfidfClassifier": "models.linear.module",
    "FewShotClassifier": "models.linear.module",
    "TextClassifier": "models.hub_encoder.module",
    "XLNetClassifier": "models.xlnet.module",
    "TopicModel": "models.lda.module",
    "TopicData": "models.lda.data",
    "Word2Vec": "models.embeddings.module",
    "MultiSenseEmbedding": "models.embeddings.multisense",
    "WordVectorData": "models.embeddings.data",
    "Distillation": "tasks.distillation.module",
    "TeacherData": "tasks.distillation.data",
    "UnitDistillation": "models.mlstm.unit_distillation",
    "UserError": "errors",
    "from_pretrained": "core.pretrained",
    "list_models": "store.zoo",
    "load": "core.loading",
    "register_family": "store.families",
    "train": "cli.train",
}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from lightning_lm.cli.train import train as train
    from lightning_lm.core.data import BaseData as BaseData
    from lightning_lm.core.loading import load as load
    from lightning_lm.core.module import BaseModule as BaseModule
    from lightning_lm.core.prediction import Prediction as Prediction
    from lightning_lm.core.predictor import Predictor as Predictor
    from lightning_lm.core.pretrained import from_pretrained as from_pretrained
    from lightning_lm.errors import UserError as UserError
    from lightning_lm.models.embeddings.data import WordVectorData as WordVectorData
    from lightning_lm.models.embeddings.module import Word2Vec as Word2Vec
    from lightning_lm.models.embeddings.multisense import MultiSenseEmbedding as MultiSenseEmbedding
    from lightning_lm.models.hub_encoder.module import TextClassifier as TextClassifier
    from lightning_lm.models.lda.data import TopicData as TopicData
    from lightning_lm.models.lda.module import TopicModel as TopicModel
    from lightning_lm.models.linear.module import FewShotClassifier as FewShotClassifier
    from lightning_lm.models.linear.module import TfidfClassifier as TfidfClassifier
    from lightning_lm.models.mlstm.classifier import MLSTMClassifier as MLSTMClassifier
    from lightning_lm.models.mlstm.data import LanguageModelData as LanguageModelData
    from lightning_lm.models.mlstm.layer import MLSTM as MLSTM
    from lightning_lm.models.mlstm.module import MLSTMLanguageModel as MLSTMLanguageModel
    from lightning_lm.models.mlstm.transfer import MLSTMTransfer as MLSTMTransfer
    from lightning_lm.models.mlstm.unit_distillation import UnitDistillation as UnitDistillation
    from lightning_lm.models.scene_text.data import SceneTextData as SceneTextData
    from lightning_lm.models.scene_text.heads import SceneTextHead as SceneTextHead
    from lightning_lm.models.scene_text.module import SceneTextRecognizer as SceneTextRecognizer
    from lightning_lm.models.text_detector.data import TextDetectorData as TextDetectorData
    from lightning_lm.models.text_detector.module import TextDetector as TextDetector
    from lightning_lm.models.xlnet.module import XLNetClassifier as XLNetClassifier
    from lightning_lm.store.families import register_family as register_family
    from lightning_lm.store.zoo import list_models as list_models
    from lightning_lm.tasks.classification.data import TextClassificationData as TextClassificationData
    from lightning_lm.tasks.distillation.data import TeacherData as TeacherData
    from lightning_lm.tasks.distillation.module import Distillation as Distillation


def __getattr__(name: str) -> Any:
    if name in REMOVED:  # an import statement would hide the message of an AttributeError
        raise unknown("class", name, ())
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_whole_package():
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""The one table through which every verb finds a family's code."""

import importlib.metadata
import importlib.util
import inspect
import os
import pkgutil
import re
import sys
from dataclasses import dataclass
from typing import Any

from lightning_lm.errors import UserError, unknown

ENTRY_POINTS = "lightning_lm.families"
#: What the card of a plain LightningModule has for a family.
PLAIN_FAMILY = "custom"


@dataclass(frozen=True)
class Family:
    """Each part is an object, or a `module:name` that is imported when first needed."""

    module: Any
    predictor: Any
    data: Any
    convert: Any = None
    #: From the graph of one of the family's ONNX exports to its predictor.
    exported: Any = None
    #: From such a graph to a LightningModule that scores it.
    export_module: Any = None
    #: For a model of texts, its settings class, and the function from settings to a `TextEncoder`. An export
    #: needs both, so neither imports torch.
    settings: Any = None
    encoder: Any = None
    #: A library that its models cannot do without, and the extra that brings it.
    needs: tuple[str, str] | None = None

    def part(self, name: str) -> Any:
        part = getattr(self, name)
        return pkgutil.resolve_name(part) if isinstance(part, str) else part


_EXPORTED_CLASSIFIER = "lightning_lm.tasks.classification.predictor:ClassifierPredictor.from_graph"
_CLASSIFIER_MODULE = "lightning_lm.tasks.classification.exported:ExportedClassifier"
FAMILIES = {
    "mlstm_lm": Family(
        module="lightning_lm:MLSTMLanguageModel",
        predictor="lightning_lm.models.mlstm.predictor:LanguageModelPredictor",
        data="lightning_lm:LanguageModelData",
        settings="lightning_lm.models.mlstm.settings:MLSTMSettings",
        encoder="lightning_lm.models.mlstm.inputs:text_encoder",
        convert="lightning_lm.models.mlstm.convert:convert",
    ),
    "mlstm_classifier": Family(
        module="lightning_lm:MLSTMClassifier",
        predictor="lightning_lm.models.mlstm.classifier_predictor:MLSTMClassifierPredictor",
        data="lightning_lm:TextClassificationData",
        exported=_EXPORTED_CLASSIFIER,
        export_module=_CLASSIFIER_MODULE,
        settings="lightning_lm.models.mlstm.settings:MLSTMClassifierSettings",
        encoder="lightning_lm.models.mlstm.inputs:text_encoder",
    ),
    "scene_text": Family(
        module="lightning_lm:SceneTextRecognizer",
        predictor="lightning_lm.models.scene_text.predictor:RecognizerPredictor",
        data="lightning_lm:SceneTextData",
        convert="lightning_lm.models.scene_text.convert:convert",
        exported="lightning_lm.models.scene_text.predictor:RecognizerPredictor.from_graph",
        export_module="lightning_lm.models.scene_text.module:ExportedRecognizer",
    ),
    "xlnet": Family(
        module="lightning_lm:XLNetClassifier",
        predictor="lightning_lm.models.xlnet.predictor:XLNetPredictor",
        data="lightning_lm:TextClassificationData",
        convert="lightning_lm.models.xlnet.convert:convert",
        exported=_EXPORTED_CLASSIFIER,
        export_module=_CLASSIFIER_MODULE,
        settings="lightning_lm.models.xlnet.settings:XLNetSettings",
        encoder="lightning_lm.models.xlnet.inputs:text_encoder",
    ),
    "text_classifier": Family(
        module="lightning_lm:TextClassifier",
        predictor="lightning_lm.models.hub_encoder.predictor:HubPredictor",
        data="lightning_lm:TextClassificationData",
        convert="lightning_lm.models.hub_encoder.convert:convert",
        exported=_EXPORTED_CLASSIFIER,
        export_module=_CLASSIFIER_MODULE,
        settings="lightning_lm.models.hub_encoder.settings:HubSettings",
        encoder="lightning_lm.models.hub_encoder.inputs:text_encoder",
        needs=("transformers", "hf"),
    ),
    "tfidf": Family(
        module="lightning_lm:TfidfClassifier",
        predictor="lightning_lm.models.linear.predictor:TfidfPredictor",
        data="lightning_lm:TextClassificationData",
        exported=_EXPORTED_CLASSIFIER,
        export_module=_CLASSIFIER_MODULE,
        settings="lightning_lm.models.linear.settings:TfidfSettings",
        encoder="lightning_lm.models.linear.inputs:text_encoder",
    ),
    "few_shot": Family(
        module="lightning_lm:FewShotClassifier",
        predictor="lightning_lm.models.linear.predictor:FewShotPredictor",
        data="lightning_lm:TextClassificationData",
        exported=_EXPORTED_CLASSIFIER,
        export_module=_CLASSIFIER_MODULE,
        settings="lightning_lm.models.linear.settings:FewShotSettings",
        encoder="lightning_lm.models.linear.inputs:text_encoder",
    ),
    "lda": Family(
        module="lightning_lm:TopicModel",
        predictor="lightning_lm.models.lda.predictor:TopicPredictor",
        data="lightning_lm:TopicData",
        convert="lightning_lm.models.lda.convert:convert",
    ),
    "word2vec": Family(
        module="lightning_lm:Word2Vec",
        predictor="lightning_lm.models.embeddings.predictor:VectorPredictor",
        data="lightning_lm:WordVectorData",
        convert="lightning_lm.models.embeddings.convert:convert",
    ),
    "multisense": Family(
        module="lightning_lm:MultiSenseEmbedding",
        predictor="lightning_lm.models.embeddings.sense_predictor:SensePredictor",
        data="lightning_lm:WordVectorData",
    ),
    "text_detector": Family(
        module="lightning_lm:TextDetector",
        predictor="lightning_lm.models.text_detector.predictor:DetectorPredictor",
        data="lightning_lm:TextDetectorData",
        convert="lightning_lm.models.text_detector.convert:convert",
        exported="lightning_lm.models.text_detector.predictor:DetectorPredictor.from_graph",
        export_module="lightning_lm.models.text_detector.module:ExportedDetector",
    ),
}


def register_family(
    name: str, *, module: Any, predictor: Any, data: Any, convert: Any = None, exported: Any = None
) -> None:
    """Add a family, so that its model folders load. Parts are objects or `module:name` strings."""
    family = Family(module, predictor, data, convert, exported)
    if FAMILIES.setdefault(name, family) != family:
        raise UserError(f"The family '{name}' is already registered. Choose another name.")


def how_to_train(name: str) -> str:
    """The recipe and the class that start from a model of this family."""
    module = FAMILIES[name].module if name in FAMILIES else None
    if not str(module).startswith("lightning_lm:"):
        return "Set model._target_= to the class that it was trained with."
    recipe = {"mlstm_classifier": "mlstm_finetune", "xlnet": "xlnet_small"}.get(name, name)
    return f"Train it with recipe={recipe}, or in Python with {str(module).replace(':', '.')}."


def is_plain_family(name: str) -> bool:
    return name == PLAIN_FAMILY and name not in FAMILIES


def family_of(name: str) -> Family:
    if name not in FAMILIES:
        _load_entry_points()
    if name not in FAMILIES:
        raise UserError(
            f"{unknown('model family', name, FAMILIES)} For a family of your own, name its module as "
            f"model_class=file.Class, call register_family() first, or add an entry point to {ENTRY_POINTS}."
        )
    return FAMILIES[name]


def _load_entry_points() -> None:
    """Each names a Python module that registers families when it is imported, or a function that does."""
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
        loaded = entry.load()
        if inspect.isfunction(loaded):
            loaded()


def resolve_class(name: Any) -> Any:
    """The class that a user named, as `package.module.Class`. Never call this on a name from a card."""
    if not isinstance(name, str):
        return name
    try:
        # Only now: with the current folder on the path, any file in it could stand in for an optional import.
        package = re.split("[.:]", name)[0]
        if package not in sys.modules and importlib.util.find_spec(package) is None:
            sys.path.append(os.getcwd())
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        owner, _, last = name.rpartition(".")
        if isinstance(error, AttributeError | UserError) and owner == "lightning_lm":
            raise unknown("class", last, importlib.import_module(owner).__all__) from error
        raise UserError(f"Cannot import {name}: {error}. Is its file in the current folder?") from error

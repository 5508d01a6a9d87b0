"""The settings of the TF-IDF and few-shot classifiers."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from lightning_lm.core.settings import FITTED, File
from lightning_lm.errors import UserError
from lightning_lm.tasks.classification.settings import ClassifierSettings, CValues, listed
from lightning_lm.tasks.classification.tfidf import C_VALUES

Kind = Literal["embedding", "layers", "form", "tfidf"]


class TfidfSettings(ClassifierSettings):
    c_values: CValues = Field(default=list(C_VALUES))
    """Inverse strengths of the L2 penalty, for cross-validation to choose from."""
    tune_thresholds: Annotated[bool | Literal["auto"], FITTED] = "auto"
    """Choose `thresholds` on the rows that cross-validation holds out. "auto" chooses them so that rare
    classes are found. It gives way to `thresholds` or `class_weights`."""
    terms: Annotated[bytes | None, FITTED, File("terms.json")] = None
    """The content of a fitted model's `terms.json`."""

    @model_validator(mode="before")
    @classmethod
    def _leave_given_thresholds(cls, values: dict[str, Any]) -> dict[str, Any]:
        is_fitted = values.get("terms") or values.get("widths")
        seen_to = not is_fitted and (values.get("thresholds") or values.get("class_weights"))
        is_auto = values.get("tune_thresholds", "auto") == "auto"
        return {**values, "tune_thresholds": False} if seen_to and is_auto else values


class FewShotSettings(TfidfSettings):
    features: Annotated[list[Kind], BeforeValidator(listed)] = Field(
        default=["embedding", "layers", "form", "tfidf"]
    )
    """What cross-validation may join: the encoder's "embedding", its pooled "layers" (only a transformer has
    these), the text's "form", and "tfidf". Each gets its share, which may be 0."""
    c_values: CValues = Field(default=[1.0, 10.0, 100.0])
    """Inverse strengths of the L2 penalty. Cross-validation chooses one for each kind of features."""
    encoder: Annotated[bytes, File("encoder.zip")] = b""
    """The content of `encoder.zip`. `for_data` and `from_pretrained` make it from any checkpoint."""
    widths: Annotated[dict[str, PositiveInt] | None, FITTED] = None
    """The kinds of dense features that a fitted model uses, and the size of each."""

    @model_validator(mode="after")
    def _uses_an_encoder(self) -> Self:
        if not {"embedding", "layers"} & set(self.features):
            raise UserError("model.features needs embedding or layers. For TF-IDF alone, use recipe=tfidf.")
        if not self.encoder:
            raise UserError("FewShotClassifier starts from an encoder. Build it with for_data.")
        return self

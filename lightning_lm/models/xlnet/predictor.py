"""Using a trained XLNet."""

from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.models.xlnet.convert import exported_files
from lightning_lm.models.xlnet.network import ARCHITECTURE, TRAINING, XLNet
from lightning_lm.models.xlnet.tokenizer import VOCABULARY, XLNetTokenizer
from lightning_lm.store.huggingface import write_export
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.sequence_predictor import TransformerPredictor


class XLNetPredictor(TransformerPredictor):
    default_batch_size = 16

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> XLNet:
        outputs = len(Labels.checked(arguments.get("labels"), arguments.get("task")).names)
        return XLNet(outputs, **{k: arguments[k] for k in (*ARCHITECTURE, *TRAINING) if k in arguments})

    @staticmethod
    def build_tokenizer(arguments: dict[str, Any]) -> XLNetTokenizer:
        if arguments.get("tokenizer") is None:
            raise UserError(f"This XLNet has no {VOCABULARY}. Give its path as model.tokenizer=.")
        options = {k: arguments[k] for k in ("lowercase", "max_length", "truncation") if k in arguments}
        tokenizer = XLNetTokenizer(arguments["tokenizer"], **options)
        if len(tokenizer.pieces) > arguments["vocab_size"]:
            raise UserError(
                f"The tokenizer has {len(tokenizer.pieces):,} pieces, and the model's vocab_size is "
                f"{arguments['vocab_size']:,}. Give the {VOCABULARY} that these weights were trained with."
            )
        return tokenizer

    def export_huggingface(self, output: Location) -> None:
        """A folder for `AutoModelForSequenceClassification` and `AutoTokenizer`."""
        self._require_head()
        weights = self.calibrated_weights(self.network, "output")
        write_export(output, exported_files(self.network, weights, self.tokenizer, self.card.arguments))

"""The last step of an adapter: python zoo_scripts/second_stage.py CHECKPOINT ROWS OUTPUT_FOLDER

The run's last checkpoint goes on with `second.jsonl`. `init_from` would put a second adapter on the first.
"""

import sys
from pathlib import Path

import torch
from lightning.pytorch import Trainer, seed_everything

from lightning_lm import TextClassificationData, TextClassifier


def main(checkpoint: Path, rows: Path, output: Path) -> None:
    seed_everything(0)
    optimizer = {"name": "adam", "lr": 1.5e-4, "weight_decay": 0.01}
    module = TextClassifier.load_from_checkpoint(
        checkpoint, lower_capitals=True, optimizer=optimizer, schedule={"name": "linear", "warmup": 0.06}
    )
    trainer = Trainer(max_epochs=1, gradient_clip_val=1.0, logger=False, enable_checkpointing=False)
    trainer.fit(module, TextClassificationData(rows / "second.jsonl", rows / "val.jsonl", batch_size=16))
    module.save_pretrained(output, dtype=torch.float16)
    print(module.scores)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

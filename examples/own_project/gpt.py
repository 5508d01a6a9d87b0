"""A small GPT of bytes, laid out as in lightning-hydra-template. It imports nothing of lightning_lm.

From this folder:

lightning-lm train --config-dir conf recipe=custom model=gpt data=bytes trainer=short output_dir=run
lightning-lm train --config-dir conf experiment=learning_rates
lightning-lm evaluate checkpoint=run trust_code=true
"""

from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset, random_split


class Transformer(nn.Module):
    def __init__(self, width: int, heads: int, layers: int, context: int) -> None:
        super().__init__()
        self.embedding, self.positions = nn.Embedding(256, width), nn.Embedding(context, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 256, bias=False)
        self.head.weight = self.embedding.weight
        for table in (self.embedding, self.positions):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        """Bytes [B, T] to the logits [B, T, 256] of what follows each."""
        places = torch.arange(tokens.shape[1], device=tokens.device)
        states = self.embedding(tokens) + self.positions(places)
        for block in self.blocks:
            states = block(states, places[:, None] < places, is_causal=True)
        return self.head(self.norm(states))


class GPT(LightningModule):
    throughput_unit = "tokens"

    def __init__(self, net: nn.Module, optimizer: Callable[..., torch.optim.Optimizer]) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="net", logger=False)
        self.net = net
        self.example_input_array = torch.zeros(1, 8, dtype=torch.long)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.net(tokens)

    def step(self, batch: Tensor, stage: str) -> Tensor:
        loss = nn.functional.cross_entropy(self(batch[:, :-1]).transpose(1, 2), batch[:, 1:])
        self.log(f"{stage}/loss", loss, prog_bar=True, sync_dist=stage != "train")
        return loss

    def training_step(self, batch: Tensor) -> Tensor:
        return self.step(batch, "train")

    def validation_step(self, batch: Tensor) -> None:
        self.step(batch, "val")

    def test_step(self, batch: Tensor) -> None:
        self.step(batch, "test")

    def predict_step(self, batch: Tensor) -> dict[str, list[str] | Tensor]:
        prompts = [bytes(row).decode(errors="replace") for row in batch[:, :-1].tolist()]
        return {"prompt": prompts, "next_byte": self(batch[:, :-1])[:, -1].argmax(1)}

    def batch_units(self, batch: Tensor) -> int:
        return batch[:, 1:].numel()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.hparams["optimizer"](self.parameters())


class Bytes(LightningDataModule):
    """Windows of a file, or of the help texts that come with Python."""

    def __init__(self, path: str | None = None, context: int = 64, batch_size: int = 32) -> None:
        super().__init__()
        self.path, self.context, self.batch_size = path, context, batch_size

    def setup(self, stage: str) -> None:
        text = Path(self.path).read_bytes() if self.path else "".join(topics.values()).encode()
        windows = torch.tensor(list(text)).unfold(0, self.context + 1, self.context + 1)
        self.parts: list[Subset[Tensor]] = random_split(windows, [0.9, 0.05, 0.05])  # type: ignore[arg-type]

    def train_dataloader(self) -> DataLoader[Tensor]:
        return DataLoader(self.parts[0], self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader[Tensor]:
        return DataLoader(self.parts[1], self.batch_size)

    def test_dataloader(self) -> DataLoader[Tensor]:
        return DataLoader(self.parts[2], self.batch_size)

    predict_dataloader = test_dataloader

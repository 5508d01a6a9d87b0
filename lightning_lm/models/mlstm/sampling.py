"""Running one text byte by byte: generation, and one unit's values along the way."""

import codecs
from collections.abc import Iterator

import torch
from torch import Tensor

from lightning_lm.models.mlstm.layer import Bound, State
from lightning_lm.models.mlstm.network import ByteNetwork

WINDOW = 1024


def _windows(
    network: ByteNetwork, bound: Bound, text: bytes, size: int
) -> Iterator[tuple[Tensor, tuple[int, ...]]]:
    for start in range(0, len(text), size):
        values = torch.tensor(list(text[start : start + size]), device=network.embedding.weight.device)
        yield network.inputs(bound, values), (1,) * len(values)


@torch.no_grad()
def unit_values(network: ByteNetwork, text: bytes, unit: int, traced: str) -> Tensor:
    """The unit's "h" or "c" in the top layer, after each byte."""
    bound, state, parts = network.bind(), None, [torch.zeros(0)]
    for inputs, sizes in _windows(network, bound, text, WINDOW):
        _, values, state = bound(inputs, sizes, state, traced=traced)
        parts.append(values[-1][:, unit].to("cpu", torch.float32, copy=True))
    return torch.cat(parts)


def _next_in_utf8(pending: bytes, room: int) -> Tensor:
    """Which bytes keep the text valid UTF-8, and let its last character end within `room` bytes."""
    allowed = torch.zeros(256, dtype=torch.bool)
    if not pending:
        allowed[:0x80] = True
        allowed[0xC2 : (0xC2, 0xE0, 0xF0, 0xF5)[min(room, 4) - 1]] = True
    else:  # the narrow ranges rule out overlong forms, surrogates and values past U+10FFFF
        narrow = {b"\xe0": (0xA0, 0xC0), b"\xed": (0x80, 0xA0), b"\xf0": (0x90, 0xC0), b"\xf4": (0x80, 0x90)}
        allowed[slice(*narrow.get(pending, (0x80, 0xC0)))] = True
    return allowed


@torch.no_grad()
def continuation(
    network: ByteNetwork,
    context: bytes,
    length: int,
    temperature: float,
    top_k: int | None,
    seed: int | None,
    held: tuple[int, float] | None,
) -> str:
    """`length` sampled bytes. `held` sets one unit of the top layer's h to a value after every step."""
    generator = torch.Generator()
    generator.seed() if seed is None else generator.manual_seed(seed)
    bound, decoder = network.bind(), codecs.getincrementaldecoder("utf-8")()

    def advance(text: bytes, state: State | None) -> tuple[Tensor, State | None]:
        for inputs, sizes in _windows(network, bound, text, 1 if held else WINDOW):
            hs, _, state = bound(inputs, sizes, state)
            if held:
                state[0][-1, 0, held[0]] = held[1]
        return network.decode(hs[-1][-1])[network.offset :].cpu().double(), state

    logits, state = advance(context, None)
    characters = []
    for room in range(length, 0, -1):
        logits = logits.masked_fill(~_next_in_utf8(decoder.getstate()[0], room), -torch.inf)
        if top_k and top_k < 256:
            logits = logits.masked_fill(logits < logits.topk(top_k).values[-1], -torch.inf)
        if temperature == 0:
            choice = logits.argmax()
        else:
            choice = torch.multinomial(
                ((logits - logits.max()) / temperature).softmax(0), 1, generator=generator
            )
        byte = bytes([int(choice)])
        characters.append(decoder.decode(byte))
        logits, state = advance(byte, state)
    return "".join(characters)

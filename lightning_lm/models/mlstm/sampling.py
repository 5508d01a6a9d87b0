"""Running one text byte by byte: generation, and one unit's values along the way."""

import codecs
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from lightning_lm.errors import UserError
from lightning_lm.models.mlstm.layer import State
from lightning_lm.models.mlstm.network import ByteNetwork

WINDOW = 1024
#: From bytes [T] and a state to the logits [V] after the last byte, and the new state.
Step = Callable[[Tensor, State | None], tuple[Tensor, State]]


def network_step(network: ByteNetwork) -> Step:
    """The weights are bound once, and only the last byte is decoded."""
    bound = network.bind()

    def step(values: Tensor, state: State | None) -> tuple[Tensor, State]:
        hs, _, state = bound(network.inputs(bound, values), (1,) * len(values), state)
        return network.decode(hs[-1][-1]), state

    return step


def forward_step(module: nn.Module) -> Step:
    """By a subclass's `forward`, called as training calls it."""

    def step(values: Tensor, state: State | None) -> tuple[Tensor, State]:
        logits, state = module(values[:, None], state, None)
        return logits[-1, 0], state

    return step


def _windows(network: ByteNetwork, text: bytes, size: int) -> Iterator[Tensor]:
    for start in range(0, len(text), size):
        yield torch.tensor(list(text[start : start + size]), device=network.embedding.weight.device)


@torch.no_grad()
def unit_values(
    network: ByteNetwork, text: bytes, unit: int, traced: str, step: Step | None = None
) -> Tensor:
    """The unit's "h" or "c" in the top layer, after each byte. A `step` shows only its last state."""
    bound, state, parts = network.bind(), None, [torch.zeros(0)]
    for values in _windows(network, text, 1 if step else WINDOW):
        if step:
            _, state = step(values, state)
            states = state["hc".index(traced)][-1]
        else:
            _, layers, state = bound(network.inputs(bound, values), (1,) * len(values), state, traced=traced)
            states = layers[-1]
        parts.append(states[:, unit].to("cpu", torch.float32, copy=True))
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
    step: Step,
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
    decoder = codecs.getincrementaldecoder("utf-8")()

    def advance(text: bytes, state: State | None) -> tuple[Tensor, State | None]:
        for values in _windows(network, text, 1 if held else WINDOW):
            logits, state = step(values, state)
            if held:
                state[0][-1, 0, held[0]] = held[1]
        return logits[network.offset :].cpu().double(), state

    logits, state = advance(context, None)
    characters = []
    for room in range(length, 0, -1):
        logits = logits.masked_fill(~_next_in_utf8(decoder.getstate()[0], room), -torch.inf)
        if not logits.max().isfinite():
            raise UserError("The model leaves no byte that would keep the text valid UTF-8.")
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

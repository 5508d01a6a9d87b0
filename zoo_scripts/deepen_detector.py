"""Make the start of `text-detector-base`: python zoo_scripts/deepen_detector.py FOLDER

It is `text-detector-small` with a second residual block in each stage. Those start as the identity.
"""

import sys

import torch

from lightning_lm import TextDetector, load

if __name__ == "__main__":
    torch.manual_seed(0)
    module = TextDetector(depth=2)
    added = module.network.load_state_dict(load("text-detector-small").network.state_dict(), strict=False)
    for name in added.missing_keys:
        if name.endswith("second.norm.weight"):
            torch.nn.init.zeros_(module.network.get_parameter(name))
    module.save_pretrained(sys.argv[1])

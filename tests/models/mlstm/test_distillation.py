import torch

from lightning_lm.plugins.optim.muon import Muon, orthogonalized


def test_excluded_texts_stay_out_of_training(cli, tmp_path):
    (tmp_path / "train.csv").write_text("text,label\n" + "".join(f"review {n},{n % 2}\n" for n in range(30)))
    (tmp_path / "test.csv").write_text("text,label\nreview 3,1\nreview 4,0\nanother,1\n")
    common = [f"data.train={tmp_path}/train.csv", f"data.exclude={tmp_path}/test.csv", "data.split=[1]"]
    for recipe, kept in (("mlstm_lm", "in 28 documents"), ("mlstm_finetune", "28 train")):
        settings = ["model.hidden_size=8", "trainer.max_steps=1", f"output_dir={tmp_path}/{recipe}"]
        assert kept in cli("train", f"recipe={recipe}", *common, *settings).err


def test_muon_evens_out_the_singular_values_and_is_adam_for_vectors():
    torch.manual_seed(0)
    for matrix in (torch.randn(20, 50), torch.randn(50, 20)):
        left, _, right = torch.linalg.svd(matrix.double(), full_matrices=False)
        core = left.T @ orthogonalized(matrix).double() @ right.T
        assert (core - torch.eye(20)).abs().max() < 0.35 and (core - core.diag().diag()).abs().max() < 1e-3
    ours, theirs = (torch.ones(5, requires_grad=True) for _ in range(2))
    settings = {"lr": 0.1, "betas": (0.9, 0.99), "weight_decay": 0.1}
    for weight, optimizer in (
        (ours, Muon([ours], **settings)),
        (theirs, torch.optim.AdamW([theirs], **settings)),
    ):
        for step in range(4):
            weight.grad = torch.arange(5.0) - step
            optimizer.step()
    assert torch.allclose(ours, theirs, atol=1e-6)

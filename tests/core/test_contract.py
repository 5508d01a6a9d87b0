"""A subclass's `forward` and `loss` govern training and validation, or are refused, in every family."""

import math

import pytest
import torch
from lightning.pytorch import LightningModule, Trainer

import lightning_lm
from lightning_lm import UserError
from lightning_lm.models.mlstm import module as language_model
from lightning_lm.store.families import FAMILIES

#: These train by a sampler or a kernel, and have neither method. Any other family must keep the contract.
WITHOUT_FORWARD = ["lda", "word2vec", "multisense"]
#: A solver fits their heads.
SOLVED = ["tfidf", "few_shot", "mlstm_transfer"]
#: These are validated by what they read or find, and need report no loss there.
READERS = ["scene_text", "text_detector"]
OURS = [name for name, row in FAMILIES.items() if str(row.module).startswith("lightning_lm:")]
STEPPED = [name for name in OURS if name not in WITHOUT_FORWARD + SOLVED]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def over(names):
    return pytest.mark.parametrize("family", names, indirect=True)


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(accelerator="cpu", max_epochs=1, enable_model_summary=False, **quiet, **options)


def with_forward(base):
    class Gained(base):
        """Its logits start at 0 whatever the network's are, so at first only `gain` has a gradient."""

        def __init__(self, **arguments):
            super().__init__(**arguments)
            self.gain = torch.nn.Parameter(torch.zeros(()))
            self.calls = []

        def forward(self, *inputs, **named):
            self.calls.append(self.training)
            output = super().forward(*inputs, **named)
            return (output[0] * self.gain, *output[1:]) if isinstance(output, tuple) else output * self.gain

    return Gained


def with_loss(base):
    class Constant(base):
        def loss(self, *inputs, **named):
            return 0 * super().loss(*inputs, **named) + 3

    return Constant


def moved(module, data):
    """The names of the parameters that one step changes."""
    before = {name: value.clone() for name, value in module.named_parameters()}
    trainer(max_steps=1, limit_val_batches=0).fit(module, data)
    return {name for name, value in module.named_parameters() if not value.equal(before[name])}


def validated(module, data):
    trainer().validate(module, data, verbose=False)
    return module.scores["val"]


@over(WITHOUT_FORWARD)
def test_only_a_family_without_forward_is_outside_the_contract(family):
    assert family.module_class.forward is LightningModule.forward


@over(STEPPED)
def test_forward_governs_training_and_validation(family):
    data = family.data()
    module = family.module(data, with_forward(family.module_class))
    silent = validated(module, data)
    assert set(module.calls) == {False}
    with torch.no_grad():
        module.gain.fill_(30)
        assert family.name in READERS or validated(module, data)["loss"] != pytest.approx(silent["loss"])
        module.gain.zero_()
    assert moved(module, data) == {"gain"}


@over(STEPPED)
def test_loss_governs_training_and_validation(family):
    data = family.data()
    module = family.module(data, with_loss(family.module_class))
    assert validated(module, data).get("loss", 3 if family.name in READERS else None) == pytest.approx(3)
    assert not moved(module, data)


@over(SOLVED)
def test_a_solved_head_refuses_to_train_them_and_is_scored_through_them(family):
    data = family.data()
    trainer().fit(fitted := family.module(data), data)
    fitted.save_pretrained("fitted")
    for subclass, method, loss in ((with_forward, "forward", math.log(2)), (with_loss, "loss", 3)):
        kind = subclass(family.module_class)
        with pytest.raises(UserError, match=f"its own {method}.*model_class="):
            trainer().fit(family.module(data, kind), data)
        assert validated(kind.from_pretrained("fitted"), data)["loss"] == pytest.approx(loss)


@over(["mlstm_lm"])
def test_a_language_models_own_forward_scores_whole_texts_as_the_fast_path_does(family, monkeypatch):
    monkeypatch.setattr(language_model, "WINDOW_BYTES", 12)
    data = family.data()
    plain, gained = family.module(data), family.module(data, with_forward(family.module_class))
    assert validated(gained, data)["bits_per_byte"] == pytest.approx(8)
    gained.load_state_dict({**plain.state_dict(), "gain": torch.ones(())})
    constant = with_loss(family.module_class).from_stored(plain.stored())
    expected = validated(plain, data)
    assert validated(gained, data) == pytest.approx(expected)
    assert validated(constant, data) == pytest.approx({**expected, "loss": 3})
    batch = plain.collator()(["", "a", *family.inputs])
    for module in (plain, gained):
        module.trainer = None
        module.eval().training_step(batch, 0).backward()
    gradients = [[weight.grad for weight in module.network.parameters()] for module in (plain, gained)]
    torch.testing.assert_close(*gradients)


@over(["mlstm_classifier"])
def test_forward_governs_beside_a_next_byte_loss(family):
    data = family.data()
    names = moved(family.module(data, with_forward(family.module_class), lm_loss_weight=1), data)
    assert {"gain", "network.decoder.weight"} <= names and not any("head" in name for name in names)


@over(["mlstm_classifier"])
def test_a_student_learns_through_its_own_methods_and_keeps_its_own_layers(family):
    data = lightning_lm.TeacherData(family.table, family.table, teacher="mlstm-sentiment", label_weight=0)
    gained, constant = with_forward(family.module_class), with_loss(family.module_class)
    lesson = lightning_lm.Distillation.for_student(family.module(data, gained), data)
    assert validated(lesson, data)["loss"] == pytest.approx(math.log(2))
    assert set(lesson.student.calls) == {False} and moved(lesson, data) == {"gain"}
    lesson.save_pretrained("student")
    assert gained.from_pretrained("student").gain == lesson.student.gain
    lesson = lightning_lm.Distillation.for_student(family.module(data, constant), data)
    assert validated(lesson, data)["loss"] == pytest.approx(3) and not moved(lesson, data)

    with pytest.raises(UserError, match="forward of your own"):
        lightning_lm.UnitDistillation.for_student(family.module(data, gained, lm_loss_weight=1), data)
    data = lightning_lm.TeacherData(family.table, teacher="mlstm-sentiment", learn="embeddings")
    with pytest.raises(UserError, match="without the loss of Constant"):
        lightning_lm.Distillation.for_student(family.module(data, constant), data)

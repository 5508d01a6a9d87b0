from lightning_lm.run import curves
from lightning_lm.store.runs import Run


def test_rounding_makes_no_slope_and_one_value_no_curve(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(curves, "save_figure", lambda figure, _: drawn.append(figure))
    logger = curves.CurveLogger(Run(tmp_path))
    logger.rows = {
        1: {"flat": 0.5, "zero": 0, "loss": 2},
        2: {"flat": 0.5 + 1e-8, "zero": 1e-8, "loss": 1.99},
    }
    logger.rows[2]["val_accuracy"] = 0.75
    logger.draw()
    *panels, once = drawn[0].axes
    rises = [axes.dataLim.height / axes.viewLim.height for axes in panels]
    assert max(rises[:2]) < 1e-3 and rises[2] > 0.8
    assert not once.lines and once.texts[0].get_text() == "val_accuracy: 0.75"

"""`make gpu-report`."""

import json
import runpy
import sys
from pathlib import Path

import pytest

REPORT = runpy.run_path(str(Path(__file__).parents[2] / ".ci" / "gpu_report.py"))


def test_it_writes_as_it_goes_and_goes_on_after_a_failure_or_a_hang(tmp_path):
    path, section = tmp_path / "report.md", REPORT["Section"]
    figure = json.dumps(
        {"case": "speed", "ours": 3, "peer": 2, "unit": "bytes/s", "ratio": 1.5, "half": True}
    )
    parts = [
        section("Hangs", 0.2, [sys.executable, "-c", "import time; time.sleep(600)"]),
        section("Absent", 60, [str(tmp_path / "absent")]),
        section("Fails", 60, [sys.executable, "-c", f"print({figure!r}); 1 / 0"]),
        section("Reads", 60, [sys.executable, "-c", f"assert '| 1.5 |' in open({str(path)!r}).read()"]),
    ]
    assert not REPORT["write_report"](path, parts)
    text = path.read_text()
    assert "| speed | 3 | 2 | bytes/s | 1.5 | half=True |" in text and "ZeroDivisionError" in text
    for line in ("Hangs: ran out of time", "Absent: could not start", "Fails: failed", "Reads: finished"):
        assert line in text
    assert sum(part.seconds for part in REPORT["sections"]()) < 12 * 60


@pytest.mark.gpu
@pytest.mark.parametrize("keys", [keys for _, _, keys in REPORT["BENCHMARKS"]])
def test_its_benchmarks_give_figures(cli, keys, tmp_path, monkeypatch, same_process):
    if "fakecuda" not in sys.modules:
        pytest.skip("the report itself runs them")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch.cuda.memory_reserved", lambda: 0)  # The simulated device has no allocator.
    monkeypatch.setattr("torch.cuda.max_memory_reserved", lambda: 1)
    tiny = ["quick=true"]
    if "recipe=" in keys:
        tiny = [
            "quick=true",
            "model.channels=16",
            "model.hidden_size=4",
            "model.rectifier=none",
            "data.batch_size=2",
        ]
    rows = cli("bench", *keys.split(), *tiny, "hardware=gpu", "hardware.workers=0").rows
    assert len(rows) >= 4 and all(REPORT["table_row"](json.dumps(row)) and row["ours"] >= 0 for row in rows)

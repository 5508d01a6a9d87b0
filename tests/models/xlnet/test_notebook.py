import json
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from nbclient import NotebookClient

from lightning_lm.io import storage

NOTEBOOK = Path(__file__).parents[3] / "notebooks" / "xlnet_imdb_colab.ipynb"


WHEEL = "lightning_lm-0.1.0-py3-none-any.whl"


@pytest.mark.parametrize(
    ("project", "wanted"),
    [
        ("", WHEEL),
        ("https://example.org/lightning-lm.git", "git+https://example.org/lightning-lm.git"),
        ("/content/lightning-lm", "/content/lightning-lm"),
    ],
)
def test_the_install_cell_takes_a_url_a_folder_or_an_upload(project, wanted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colab = SimpleNamespace(files=SimpleNamespace(upload=Path(WHEEL).touch))
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    cells = nbformat.read(NOTEBOOK, as_version=4).cells
    (install,) = [cell.source for cell in cells if "install" in cell.metadata.get("tags", ())]
    code, command = install.split("%pip")
    exec(code, names := {"PROJECT": project})
    assert f'"{wanted}"' in command.format(**names) and Path(WHEEL).exists() == (not project)


@pytest.mark.slow
def test_the_notebook_runs_both_tasks_and_resumes_in_a_bucket(start, opinions, bucket, tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    (parameters,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    work = [cell.source for cell in notebook.cells if cell.cell_type == "code" and not cell.metadata]

    def sources(file, **settings):
        data = [f"data.{stage}={opinions / file}" for stage in ("train", "test")]
        settings |= {"MODEL": str(start), "OVERRIDES": [*data, "data.subset=null", "trainer.max_steps=2"]}
        return [parameters.source, *(f"{name} = {value!r}" for name, value in settings.items()), *work]

    in_bucket = {"TASK": "stsb", "BUCKET": bucket}
    runs = [*sources("singles.csv"), *sources("pairs.csv", **in_bucket)]
    runs += sources("pairs.csv", **in_bucket, RESUME=True)
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in runs]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.outputs]
    assert sum("image/png" in output for output in outputs) == 3 * 3  # curves, results and words
    assert json.loads((tmp_path / "runs/xlnet-imdb/metrics.json").read_text())["test_rows"] == 160
    assert "test_pearson" in json.loads(storage.read_bytes(f"{bucket}/xlnet-stsb/metrics.json"))

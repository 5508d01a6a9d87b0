"""Connected components, against SciPy's."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from lightning_lm.tasks.pictures.components import blobs, component_labels, grouped


@pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (70, 90)])
@pytest.mark.parametrize("share", [0, 0.2, 0.59, 0.8, 1])  # At 0.59 the blobs wind across the whole image.
def test_blobs(shape, share):
    mask = np.random.default_rng(0).random(shape) < share
    labels, _ = ndimage.label(mask)
    wanted = [(*box, (labels[box] == n).tolist()) for n, box in enumerate(ndimage.find_objects(labels), 1)]
    assert [(rows, columns, blob.tolist()) for rows, columns, blob in blobs(mask)] == wanted


@pytest.mark.parametrize("share", [0, 0.005, 0.02])
def test_a_graph(share):
    edges = np.random.default_rng(0).random((100, 100)) < share
    count, labels = connected_components(edges, directed=False)
    groups = grouped(component_labels(100, *edges.nonzero()))
    assert [group.tolist() for group in groups] == [
        np.flatnonzero(labels == n).tolist() for n in range(count)
    ]

"""URLs, on an S3 server on loopback and on a file system that has real folders."""

import pytest

from lightning_lm.io import sources, storage

s3fs = pytest.importorskip("s3fs")


def test_a_file_that_another_client_added_is_seen(bucket):
    storage.write_bytes(f"{bucket}/data/a.csv", b"a")
    assert len(sources.expand(f"{bucket}/data/*.csv")) == len(list(sources.walk(f"{bucket}/data"))) == 1
    s3fs.S3FileSystem(skip_instance_cache=True).pipe({f"{bucket}/data/{n}.csv": b"longer" for n in "ab"})
    assert storage.read_bytes(f"{bucket}/data/a.csv") == b"longer"
    assert len(sources.expand(f"{bucket}/data/*.csv")) == len(list(sources.walk(f"{bucket}/data"))) == 2


def test_brackets_are_no_pattern_and_folders_are_made(bucket, tmp_path):
    for root in (f"{bucket}/new", f"local://{tmp_path}/new", f"{tmp_path}/other"):
        for name in ("a[1].txt", "a1.txt", "run[1]/deep/b[2].txt", "run1/deep/b2.txt"):
            storage.write_bytes(f"{root}/{name}", b"a")
        storage.remove(f"{root}/a[1].txt")
        storage.remove(f"{root}/run[1]")
        assert storage.files_in(root) == ["a1.txt", "run1/deep/b2.txt"]
        assert storage.names_in(root) == ["a1.txt", "run1"]

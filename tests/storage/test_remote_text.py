"""Transcripts in a bucket, which is listed to find them."""

import pytest

import seqchunk
from tests.manifests.common import write
from tests.storage.test_outages import s3  # noqa: F401 (a fixture)


@pytest.mark.parametrize("path", ["txt/{id}.txt", "txt", "tables/**/*.trans.txt"])
def test_transcripts_in_a_bucket(s3, path):  # noqa: F811
    url, folder = s3
    expected = {"a": "Some  words ", "b": "", "c": "More"}
    for name, text in expected.items():
        write(folder / f"txt/{name}.txt", text)
        write(folder / f"tables/{name}/{name}.trans.txt", f"{name} {text}\n")
    corpus = seqchunk.Corpus({"text": {"path": f"{url}/{path}", "type": "text"}})
    assert {name: fields["text"] for name, fields in corpus} == expected

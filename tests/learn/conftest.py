import pytest
from support.tickets import WordEmbedder


@pytest.fixture(autouse=True)
def word_embedder(monkeypatch):
    embedder = WordEmbedder()
    monkeypatch.setattr("fieldwise.api.reopening.open_embedder", lambda name, **options: embedder)
    return embedder

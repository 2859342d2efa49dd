import pytest
from support.tickets import OPEN_EMBEDDER, WordEmbedder


@pytest.fixture(autouse=True)
def word_embedder(monkeypatch):
    embedder = WordEmbedder()
    monkeypatch.setattr(OPEN_EMBEDDER, lambda name, **options: embedder)
    return embedder

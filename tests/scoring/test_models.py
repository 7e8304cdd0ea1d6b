import socket
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from compaction_audit.errors import NoScoreError
from compaction_audit.files import cache_dir
from compaction_audit.models.cache import ResultCache, key_of
from compaction_audit.models.fitted import Classifier
from compaction_audit.models.hub import EMBEDDER, ENTAILMENT, Pretrained
from compaction_audit.models.semantic import Models
from compaction_audit.survival import load_scorer
from training.learners import fit_classifier


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return cache_dir()


def test_the_cache_is_private_and_bounded(own_cache):
    cache = ResultCache("small", most_bytes=200_000)
    for number in range(300):
        cache.write({key_of(str(number)): bytes(4000)})
    (file,) = own_cache.iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert file.stat().st_size < 250_000
    assert list(cache.read([key_of("0"), key_of("299")])) == [key_of("299")]


def test_a_damaged_cache_is_replaced(own_cache):
    cache = ResultCache("damaged")
    cache.write({b"a": b"1"})
    next(own_cache.iterdir()).write_bytes(b"no database" * 100)
    assert cache.read([b"a"]) == {}
    cache.write({b"a": b"2"})
    assert cache.read([b"a"]) == {b"a": b"2"}


def test_concurrent_writers_lose_nothing(own_cache):
    keys = [key_of(str(number)) for number in range(60)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda key: ResultCache("busy").write({key: key}), keys))
    assert ResultCache("busy").read(keys) == {key: key for key in keys}
    assert sqlite3.connect(next(own_cache.iterdir())).execute("pragma integrity_check").fetchone() == ("ok",)


def test_a_missing_model_is_an_error_that_names_the_fix(monkeypatch):
    def offline(*args, **kwargs):
        raise OSError

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    with pytest.raises(NoScoreError, match="--scorer lexical"):
        Pretrained("nobody/nothing", "0" * 40, ("config.json",), 1).folder()


def test_the_signature_names_the_models():
    semantic, lexical = (load_scorer(name).signature for name in ("semantic", "lexical"))
    assert all(model.revision[:8] in semantic and model.revision[:8] not in lexical for model in (EMBEDDER, ENTAILMENT))


def test_stored_trees_learn_what_a_line_cannot():
    points = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    rows, labels = [{"x": x, "y": y} for x, y in points], np.abs(points[:, 0]) > 0.5
    weights = fit_classifier("ring", rows, labels, [1.0] * len(rows), trees=100)
    assert ((Classifier(weights, "ring").probability(rows) > 0.5) == labels).mean() > 0.95


@pytest.mark.models
def test_no_network_once_on_disk_and_no_model_once_cached(own_cache, monkeypatch):
    EMBEDDER.folder(), ENTAILMENT.folder()
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: attempts.append(address))
    texts, pairs = ["Never push to main.", "half a pair \ud83d"], [("Do not push to main.", "Never push to main.")]
    first, second = Models(), Models()
    fresh = first.embed(texts), first.relate(pairs)
    monkeypatch.setattr(Pretrained, "folder", lambda self: pytest.fail("a model was loaded"))
    assert np.array_equal(second.embed(texts), fresh[0])
    assert np.array_equal(second.relate(pairs), fresh[1])
    assert not attempts


@pytest.mark.models
def test_our_forward_pass_equals_the_reference():
    import torch
    from transformers import AutoModelForSequenceClassification

    from compaction_audit.models.deberta import Deberta

    ours = Deberta(ENTAILMENT.folder())
    ids = ours.tokenize([("Short.", "Kort."), ("Keep every invoice for seven years. " * 30, "bewaar de facturen")])
    reference = AutoModelForSequenceClassification.from_pretrained(ENTAILMENT.folder(), dtype=torch.float32)
    with torch.inference_mode():
        logits = ours.classify(ours.encode(*ours.embed(ids), range(ours.layers)))
        expected = torch.cat([reference(input_ids=torch.tensor([row])).logits for row in ids])
    assert torch.allclose(logits, expected, atol=1e-3)

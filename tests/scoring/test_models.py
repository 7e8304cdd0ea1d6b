import socket
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from compaction_audit.core.cache import ResultCache, answer_of, key_of
from compaction_audit.core.files import cache_dir
from compaction_audit.scoring.offline.engines.pretrained import EMBEDDER, ENTAILMENT, Pretrained
from compaction_audit.scoring.offline.engines.semantic import Models
from compaction_audit.scoring.offline.fitted import Classifier
from compaction_audit.scoring.scorer import load_scorer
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


def test_the_signature_names_the_models():
    semantic, lexical = (load_scorer(name).signature for name in ("semantic", "lexical"))
    assert all(model.revision[:8] in semantic and model.revision[:8] not in lexical for model in (EMBEDDER, ENTAILMENT))
    assert "|engine:onnx|" in semantic and "engine" not in lexical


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


def test_a_librarys_answer_is_computed_once_for_each_question(own_cache):
    answers = iter([None, ["de"], "never asked"])
    asked = [answer_of("pytest", question, lambda: next(answers)) for question in ("one", "two", "one", "two")]
    assert asked == [None, ["de"], None, ["de"]]

"""The engines that run the pretrained models, and the models' files."""

import json
import os
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import compaction_audit
from compaction_audit.cli.main import main
from compaction_audit.core.errors import InputError, NoScoreError
from compaction_audit.scoring.offline import scorer
from compaction_audit.scoring.offline.engines import pretrained, semantic
from compaction_audit.scoring.offline.engines.onnx import EMBEDDER_GRAPH, ENTAILMENT_GRAPH, OnnxEngine, SmallTokenizer
from compaction_audit.scoring.offline.engines.pretrained import (
    EMBEDDER,
    ENTAILMENT,
    EXCHANGE_ADAPTER,
    MODELS,
    MOST_TOKENS,
    RELATION_ADAPTER,
    ModelFile,
    Pretrained,
    fingerprint_of,
    pad,
    run_in_batches,
)
from compaction_audit.scoring.offline.engines.semantic import Models
from compaction_audit.scoring.scorer import load_scorer

ROOT = Path(__file__).resolve().parents[2]
ENGINE = "COMPACTION_AUDIT_ENGINE"
WEIGHTS = random.Random(0).randbytes(600_000)
LONG = "Keep every invoice for seven years. " * 30
TEXTS = ["Never push to main.", "", "Bewaar de facturen.", "不要推送到主分支 🙂", "a <s> b [SEP] c<mask>", LONG]
PAIRS = [*zip(TEXTS, reversed(TEXTS), strict=True), ("", ""), (LONG, LONG), ("Short.", "Kort.")]


class Hub(BaseHTTPRequestHandler):
    """Serves `WEIGHTS` under every name, and notes from which byte it was asked for."""

    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.server.starts.append(start)
        self.send_response(self.server.refusal or (206 if start else 200))
        self.send_header("Content-Length", str(len(WEIGHTS) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(WEIGHTS) - 1}/{len(WEIGHTS)}")
        self.end_headers()
        self.wfile.write(WEIGHTS[start:])

    def log_message(self, *arguments):
        pass


class TestFiles:
    @pytest.fixture
    def hub(self, tmp_path, monkeypatch):
        server = HTTPServer(("127.0.0.1", 0), Hub)
        server.starts, server.refusal = [], None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_, **__: f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        yield server
        server.shutdown()
        server.server_close()

    @pytest.fixture
    def models(self, hub, tmp_path, monkeypatch):
        (original := tmp_path / "original").write_bytes(WEIGHTS)
        files = (ModelFile("model.safetensors", len(WEIGHTS), fingerprint_of(original)),)
        models = [Pretrained(f"maker/{name}", "0" * 40, files) for name in ("one", "two")]
        monkeypatch.setattr(pretrained, "MODELS", models)
        return models

    def test_both_models_come_at_once_to_where_hugging_face_looks(self, hub, models, tmp_path, capsys):
        from huggingface_hub import try_to_load_from_cache

        models[0].folder()
        assert hub.starts == [0, 0]
        for model in models:
            found = try_to_load_from_cache(model.name, "model.safetensors", tmp_path / "hub", model.revision)
            assert Path(found).parent == model.folder()
        assert hub.starts == [0, 0]
        assert capsys.readouterr().err.count("Downloading the models (1 MB, once)") == 1

    def test_models_fetched_ahead_work_elsewhere_without_a_network(self, hub, models, tmp_path, monkeypatch):
        done = CliRunner().invoke(main, ["download"])
        assert (done.exit_code, done.stdout.splitlines()) == (0, [str(model.folder()) for model in models])
        (tmp_path / "copy").mkdir()
        (tmp_path / "hub").rename(tmp_path / "copy" / "hub")
        monkeypatch.delenv("HF_HUB_CACHE")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "copy"))
        hub.refusal = 404
        assert [(model.folder() / "model.safetensors").read_bytes() for model in models] == [WEIGHTS] * 2

    @pytest.mark.parametrize(("done", "starts"), [(1000, [1000]), (len(WEIGHTS), [])])
    def test_an_interrupted_download_resumes(self, hub, models, done, starts):
        path = models[0].folder() / "model.safetensors"
        os.truncate(path.rename(f"{path}.part"), done)
        hub.starts.clear()
        models[0].folder()
        assert (hub.starts, path.read_bytes()) == (starts, WEIGHTS)

    def test_a_missing_model_is_an_error_that_names_the_fix(self, hub, models):
        hub.refusal = 404
        with pytest.raises(NoScoreError, match=r"(?s)maker/one could not be downloaded.*--scorer lexical"):
            models[0].folder()

    @pytest.mark.parametrize(
        "damaged", [b"", WEIGHTS[:-1], WEIGHTS[:300_000] + bytes(300_000)], ids=["empty", "cut off", "half zeros"]
    )
    def test_a_damaged_file_is_named_and_the_fix_works(self, models, damaged):
        path = models[0].folder() / "model.safetensors"
        path.write_bytes(damaged)
        with pytest.raises(NoScoreError, match="delete it and run again") as caught, models[0].loading():
            pytest.fail("a damaged model was loaded")
        Path(caught.value.path).unlink()
        models[0].folder()
        assert path.read_bytes() == WEIGHTS

    def test_a_failure_to_load_is_no_score(self, models):
        with pytest.raises(NoScoreError, match="maker/one could not be loaded"), models[0].loading():
            raise ImportError


def test_short_texts_are_not_padded_to_a_long_one():
    shapes = []
    run_in_batches(
        [[1] * length for length in (9, 100, 10, 11, 104)], lambda ids, _: shapes.append(ids.shape) or ids[:, 0]
    )
    assert shapes == [(3, 11), (2, 104)]


def test_batches_give_their_results_in_the_order_asked():
    rows = [[number] * length for number, length in enumerate([500, 3, 128, 1, 400, 3])]
    results = run_in_batches(rows, lambda ids, mask: np.stack([ids[:, 0], mask.sum(1)], 1))
    assert results.tolist() == [[row[0], len(row)] for row in rows]


def test_an_unknown_or_absent_engine_names_the_fix(monkeypatch):
    monkeypatch.setenv(ENGINE, "cuda")
    with pytest.raises(InputError, match="onnx or torch"):
        Models()
    monkeypatch.setenv(ENGINE, "torch")
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(NoScoreError, match=r"compaction-audit\[torch\]"):
        Models().embed(["Not in any cache."])


def test_engines_share_no_cached_result(tmp_path, monkeypatch):
    class Constant:
        def __init__(self, value):
            self.encode = lambda texts: np.full((len(texts), 768), value)
            self.classify = lambda pairs, adapter: np.eye(4)[[value] * len(pairs)]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(semantic, "_ENGINES", {"0": lambda: Constant(0), "1": lambda: Constant(1)})
    for value in (0, 1):
        monkeypatch.setenv(ENGINE, str(value))
        assert Models().embed(["a"])[0, 0] == Models().relate([("a", "b")]).argmax() == value


@pytest.mark.models
def test_the_shipped_graphs_are_those_that_the_script_writes():
    from training.export_onnx import embedder_graph, entailment_graph

    assert (EMBEDDER_GRAPH.read_bytes(), ENTAILMENT_GRAPH.read_bytes()) == (embedder_graph(), entailment_graph())


@pytest.mark.models
@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=["embedder", "entailment"])
def test_the_small_tokenizer_equals_the_whole(model):
    from tokenizers import Tokenizer

    path = model.folder() / "tokenizer.json"
    small, whole = SmallTokenizer(path), Tokenizer.from_file(str(path))
    whole.no_padding()
    whole.enable_truncation(MOST_TOKENS)
    chance = random.Random(0)
    lines = [line for file in sorted(ROOT.glob("training/scenarios/*")) for line in file.read_text("utf-8").split("\n")]
    odd = [*"ab .>\t\n\0▁é\u0301ﬁ中文🙂\U00010400", "<s>", "＜s＞", "<unk>", "<mask>", "[UNK]", "[MASK]", "the", LONG]
    texts = [*TEXTS, *chance.sample(lines, 2000), *("".join(chance.choices(odd, k=9)) for _ in range(500))]
    for items in (texts, list(zip(texts, reversed(texts), strict=True)), *([text] for text in texts[::10])):
        assert small.tokenize(items) == [encoding.ids for encoding in whole.encode_batch(items)]


@pytest.mark.models
def test_the_default_engine_keeps_to_its_threads_and_writes_nothing(home, tmp_path):
    program = (
        "import json, os, sys\n"
        "from compaction_audit.scoring.offline.engines.onnx import OnnxEngine\n"
        "engine = OnnxEngine()\n"
        "engine.encode(['a'])\n"
        "print(json.dumps([engine._embedder._session.get_session_options().intra_op_num_threads, list(sys.modules)]))"
    )
    EMBEDDER.folder()
    env = os.environ | {"OMP_NUM_THREADS": "3", "XDG_CACHE_HOME": str(tmp_path)}
    env.pop("ORT_DISABLE_TELEMETRY", None)
    threads, modules = json.loads(subprocess.check_output([sys.executable, "-c", program], env=env, cwd=ROOT))
    assert threads == 3
    assert not {"torch", "transformers", "huggingface_hub"} & set(modules)
    # With telemetry on, ONNX Runtime would store an identifier here.
    assert not [*home.iterdir(), *tmp_path.iterdir()]


@pytest.fixture(scope="module")
def engines():
    from compaction_audit.scoring.offline.engines.pytorch import TorchEngine

    return {"onnx": OnnxEngine(), "torch": TorchEngine()}


@pytest.mark.models
@pytest.mark.slow
class TestAgainstPyTorch:
    def test_the_same_outputs(self, engines):
        ours, reference = engines.values()
        np.testing.assert_allclose(ours.encode(TEXTS), reference.encode(TEXTS), atol=1e-4)
        for adapter in (RELATION_ADAPTER, EXCHANGE_ADAPTER):
            np.testing.assert_allclose(ours.classify(PAIRS, adapter), reference.classify(PAIRS, adapter), atol=1e-3)
        np.testing.assert_allclose(
            ours.encode(TEXTS)[:, :384], reference._embedder.encode(TEXTS, normalize_embeddings=True), atol=1e-4
        )

    @pytest.mark.parametrize("log", sorted(ROOT.glob("traces/*.jsonl")), ids=lambda path: path.name)
    def test_the_same_verdicts(self, engines, log, tmp_path, monkeypatch):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(scorer, "shared_models", Models)
        verdicts = {}
        for name, engine in engines.items():
            monkeypatch.setenv(ENGINE, name)
            monkeypatch.setitem(semantic._ENGINES, name, lambda engine=engine: engine)
            load_scorer.cache_clear()
            try:
                (audit,) = compaction_audit.audit(log).audits
            finally:
                load_scorer.cache_clear()
            assert f"|engine:{name}|" in audit.signature
            verdicts[name] = [
                (line.text, [(v.verdict, v.alarm, v.evidence) for v in line.verdicts]) for line in audit.lines
            ]
        assert verdicts["onnx"] and verdicts["onnx"] == verdicts["torch"]


@pytest.mark.models
@pytest.mark.slow
def test_our_forward_pass_in_pytorch_equals_that_of_transformers():
    import torch
    from transformers import AutoModelForSequenceClassification

    from compaction_audit.scoring.offline.engines.deberta import Deberta

    ours = Deberta(ENTAILMENT.folder())
    ids = ours.tokenize([("Short.", "Kort."), (LONG, "bewaar de facturen")])
    reference = AutoModelForSequenceClassification.from_pretrained(ENTAILMENT.folder(), dtype=torch.float32)
    with torch.inference_mode():
        logits = ours.classify(ours.encode(*ours.embed(*pad(ids)), range(ours.layers)))
        expected = torch.cat([reference(input_ids=torch.tensor([row])).logits for row in ids])
    assert torch.allclose(logits, expected, atol=1e-3)

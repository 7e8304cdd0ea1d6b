"""Write the ONNX graphs of the two pretrained models.

    python -m training.export_onnx

A graph holds no weights, only their places in the maker's safetensors file. It has to be written again when a model's
revision changes, or when the adapter covers other layers. A refitted adapter needs no new graph: it is an input.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from compaction_audit.scoring.offline.engines.onnx import EMBEDDER_GRAPH, ENTAILMENT_GRAPH, WEIGHTS_PLACEHOLDER
from compaction_audit.scoring.offline.engines.pretrained import (
    EMBEDDER,
    ENTAILMENT,
    MANNER_LAYER,
    MOST_TOKENS,
    RELATION_ADAPTER,
    WEIGHTS_FILE,
    Pretrained,
    load_adapter,
)

OPSET = 20
IR_VERSION = 9
TYPES = {"F32": TensorProto.FLOAT, "F16": TensorProto.FLOAT16}


class Graph:
    """A transformer's graph in the making. Its inputs are `ids` and `mask`, and its states have one row a token."""

    def __init__(self, model: Pretrained, adapter: Mapping[str, np.ndarray]) -> None:
        folder = model.folder()
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        self.config, self.layers = config, config["num_hidden_layers"]
        self.size, self.heads = config["hidden_size"], config["num_attention_heads"]
        self.width = self.size // self.heads
        with (folder / WEIGHTS_FILE).open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            self._data_start = file.tell()
        self._header = {name.removeprefix("deberta."): entry for name, entry in header.items()}
        self._adapter = adapter
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: dict[str, TensorProto] = {}
        self._casts: dict[str, str] = {}
        self.batch, self.length = self.op("Shape", "ids", end=1), self.op("Shape", "ids", start=1)
        self.steps = self.op("Range", self.constant(0), self.op("Squeeze", self.length), self.constant(1))
        penalty = self.op("Where", "mask", self.constant(0.0), self.constant(-1e9))
        self._padding_penalty = self.op("Unsqueeze", penalty, self.constant([1, 2]))
        self._by_head = self.op("Concat", self.batch, self.constant([-1, self.heads, self.width]), axis=0)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        output = f"{kind}{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def constant(self, value: float | Sequence[int]) -> str:
        array = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        self._initializers.setdefault(str(value), numpy_helper.from_array(array, str(value)))
        return str(value)

    def stored(self, name: str) -> str:
        """Point to a tensor of the safetensors file, in the precision that it has there."""
        entry = self._header[name]
        start, end = entry["data_offsets"]
        tensor = TensorProto(name=name, data_type=TYPES[entry["dtype"]], dims=entry["shape"])
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": WEIGHTS_PLACEHOLDER, "offset": self._data_start + start, "length": end - start}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._initializers[name] = tensor
        return name

    def weight(self, name: str) -> str:
        """Return a weight in full precision: the adapter's where it has one, else the stored one."""
        if name in self._adapter:
            return name
        if self._header[name]["dtype"] == "F32":
            return self.stored(name)
        if name not in self._casts:
            self._casts[name] = self.op("Cast", self.stored(name), to=TensorProto.FLOAT)
        return self._casts[name]

    def look_up(self, name: str, indexes: str) -> str:
        """Return rows of a table. They are cast afterwards, so that the other rows are never read from disk."""
        return self.op("Cast", self.op("Gather", self.stored(f"{name}.weight"), indexes), to=TensorProto.FLOAT)

    def linear(self, states: str, name: str, *, adapted: bool = True) -> str:
        result = self.op("Gemm", states, self.weight(f"{name}.weight"), self.weight(f"{name}.bias"), transB=1)
        if adapted and f"{name}.down" in self._adapter:
            narrow = self.op("Gemm", states, f"{name}.down", transB=1)
            result = self.op("Gemm", narrow, f"{name}.up", result, transB=1)
        return result

    def norm(self, states: str, name: str) -> str:
        weight, bias = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        return self.op("LayerNormalization", states, weight, bias, epsilon=self.config["layer_norm_eps"])

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, self.constant(shape))

    def by_text(self, states: str) -> str:
        """Return states as (text, token, size)."""
        return self.op("Reshape", states, self.op("Concat", self.batch, self.constant([-1, self.size]), axis=0))

    def by_head(self, states: str) -> str:
        """Return states as (text, head, token, width)."""
        return self.op("Transpose", self.op("Reshape", states, self._by_head), perm=[0, 2, 1, 3])

    def flip(self, value: str) -> str:
        return self.op("Transpose", value, perm=[0, 1, 3, 2])

    def finish_layer(self, name: str, states: str, scores: str, divisor: float, value: str) -> str:
        """Add all of a layer that follows its attention scores."""
        scores = self.op("Add", self.op("Div", scores, self.constant(divisor)), self._padding_penalty)
        attended = self.op("Transpose", self.op("MatMul", self.op("Softmax", scores), value), perm=[0, 2, 1, 3])
        attended = self.linear(self.reshape(attended, -1, self.size), f"{name}.attention.output.dense")
        states = self.norm(self.op("Add", states, attended), f"{name}.attention.output.LayerNorm")
        inner = self.op("Gelu", self.linear(states, f"{name}.intermediate.dense"))
        return self.norm(self.op("Add", states, self.linear(inner, f"{name}.output.dense")), f"{name}.output.LayerNorm")

    def serialize(self, output: str) -> bytes:
        inputs = [
            helper.make_tensor_value_info("ids", TensorProto.INT64, ["texts", "tokens"]),
            helper.make_tensor_value_info("mask", TensorProto.BOOL, ["texts", "tokens"]),
            *(helper.make_tensor_value_info(n, TensorProto.FLOAT, [None] * v.ndim) for n, v in self._adapter.items()),
        ]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["texts", None])]
        graph = helper.make_graph(self._nodes, self.config["model_type"], inputs, outputs, self._initializers.values())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        return model.SerializeToString()


def embedder_graph() -> bytes:
    """Return BERT, giving a text's mean state after the last layer as a unit vector, then that after `MANNER_LAYER`."""
    graph = Graph(EMBEDDER, {})
    op, constant = graph.op, graph.constant
    words = graph.look_up("embeddings.word_embeddings", "ids")
    words = op("Add", words, graph.look_up("embeddings.token_type_embeddings", constant(0)))
    words = op("Add", words, graph.look_up("embeddings.position_embeddings", graph.steps))
    states = [graph.norm(graph.reshape(words, -1, graph.size), "embeddings.LayerNorm")]
    for layer in range(graph.layers):
        name = f"encoder.layer.{layer}"
        query, key, value = (
            graph.by_head(graph.linear(states[-1], f"{name}.attention.self.{role}"))
            for role in ("query", "key", "value")
        )
        scores = op("MatMul", query, graph.flip(key))
        states.append(graph.finish_layer(name, states[-1], scores, math.sqrt(graph.width), value))
    shares = op("LpNormalization", op("Cast", "mask", to=TensorProto.FLOAT), p=1)
    shares = op("Unsqueeze", shares, constant([1]))
    last, middle = (op("Flatten", op("MatMul", shares, graph.by_text(states[layer]))) for layer in (-1, MANNER_LAYER))
    return graph.serialize(op("Concat", op("LpNormalization", last, p=2), middle, axis=1))


def entailment_graph() -> bytes:
    """Return the forward pass of `engines/deberta.py`, giving the logits of a pair."""
    graph = Graph(ENTAILMENT, load_adapter(RELATION_ADAPTER))
    op, constant = graph.op, graph.constant
    words = graph.reshape(graph.look_up("embeddings.word_embeddings", "ids"), -1, graph.size)
    states = graph.norm(words, "embeddings.LayerNorm")
    middle = graph.config["position_buckets"]
    near = graph.weight("encoder.rel_embeddings.weight")
    near = op("Slice", near, constant([middle - MOST_TOKENS]), constant([middle + MOST_TOKENS]))
    near = graph.norm(near, "encoder.LayerNorm")
    reach = [op(kind, constant([MOST_TOKENS]), graph.length) for kind in ("Sub", "Add")]
    distance = op("Add", op("Sub", graph.reshape(graph.steps, -1, 1), graph.steps), graph.length)

    def position_scores(content: str, projection: str, distances: str) -> str:
        # The projection is constant, so it is computed once, on loading. The adapter is fitted without touching it.
        positions = graph.reshape(graph.linear(near, projection, adapted=False), -1, graph.heads, graph.width)
        positions = op("Slice", op("Transpose", positions, perm=[1, 2, 0]), *reach, constant([2]))
        indexes = op("Expand", distances, op("Concat", graph.batch, constant([graph.heads, 1, 1]), axis=0))
        return op("GatherElements", op("MatMul", content, positions), indexes, axis=3)

    for layer in range(graph.layers):
        name = f"encoder.layer.{layer}"
        query_name, key_name, value_name = (f"{name}.attention.self.{role}_proj" for role in ("query", "key", "value"))
        key, value = (graph.by_head(graph.linear(states, projection)) for projection in (key_name, value_name))
        if layer == graph.layers - 1:
            # Only the first token is read after the last layer.
            states = op("Gather", graph.by_text(states), constant(0), axis=1)
            distance = op("Gather", distance, constant([0]))
        query = graph.by_head(graph.linear(states, query_name))
        scores = op("Add", op("MatMul", query, graph.flip(key)), position_scores(query, key_name, distance))
        scores = op("Add", scores, graph.flip(position_scores(key, query_name, op("Transpose", distance))))
        states = graph.finish_layer(name, states, scores, math.sqrt(3 * graph.width), value)
    return graph.serialize(graph.linear(op("Gelu", graph.linear(states, "pooler.dense")), "classifier"))


if __name__ == "__main__":
    EMBEDDER_GRAPH.write_bytes(embedder_graph())
    ENTAILMENT_GRAPH.write_bytes(entailment_graph())

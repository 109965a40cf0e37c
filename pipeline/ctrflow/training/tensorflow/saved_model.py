"""A trained DLRM as a SavedModel, which plain TensorFlow loads. Run as: MODEL TARGET."""

import shutil
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from ctrflow.artifacts.model_files import INDEX, StoredModel
from ctrflow.training.interpreter import end_with_parent
from ctrflow.training.tensorflow.layer_shapes import LayerShapes
from ctrflow.training.tensorflow.network import DlrmGraph, side_by_side


def write(model: StoredModel, target: Path) -> None:
    spec, module, features = model.spec, tf.Module(), model.spec.features
    module.layers = {name: tf.Variable(v) for name, v in model.dense_weights().items()}
    module.tables = [_table(model, name) for name in spec.tables]
    tables = [module.tables[[*spec.tables].index(feature.table)] for feature in features.sparse]
    singles = len(features.single_valued)
    signature = {}
    for feature in features.specs:
        name, column = features.places[feature.name]
        kind = tf.float32 if feature.tensor_type == "FP32" else tf.int64
        width = features.vectors.get(feature.name) if column is None else column + 1
        signature[name] = tf.TensorSpec([None, width], kind, name)

    def score(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        nothing = tf.zeros([tf.shape(next(iter(inputs.values())))[0], 0])
        vectors = [tf.gather(tables[at], inputs["ids"][:, at]) for at in range(singles)]
        for at, table in enumerate(tables[singles:]):
            vectors.append(_pool(table, inputs[f"bag_{at}"], spec.architecture.pooling))
        network = DlrmGraph(LayerShapes(spec), module.layers)
        content = [inputs[features.places[name].input] for name in features.vectors]
        dense = side_by_side([*content, inputs.get("dense", nothing)])
        return {"score": network.scores(dense, side_by_side([nothing, *vectors]))}

    serving = tf.function(score, autograph=False).get_concrete_function(**signature)
    tf.saved_model.save(module, str(target), signatures=serving)
    shutil.copytree(model.transform_folder, target / "assets.extra/transform")
    shutil.copy((model.folder / INDEX).path, target / "assets.extra")


def _table(model: StoredModel, name: str) -> tf.Variable:
    shape, start = model.spec.tables[name], 0
    table = tf.Variable(tf.zeros([shape.rows, shape.width]))
    for block in model.rows_of([name]):
        table.scatter_update(tf.IndexedSlices(block, np.arange(start, start + len(block))))
        start += len(block)
    return table


def _pool(table: tf.Variable, ids: tf.Tensor, pooling: str) -> tf.Tensor:
    """Rows are filled up with -1."""
    present = tf.cast(ids >= 0, tf.float32)[:, :, None]
    sums = tf.reduce_sum(tf.gather(table, tf.maximum(ids, 0)) * present, 1)
    return sums if pooling == "sum" else tf.math.divide_no_nan(sums, tf.reduce_sum(present, 1))


if __name__ == "__main__":
    end_with_parent()
    tf.config.set_visible_devices([], "GPU")
    write(StoredModel(Path(sys.argv[1])), Path(sys.argv[2]))

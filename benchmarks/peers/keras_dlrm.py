"""A plain Keras DLRM: an Embedding layer for each column, Adagrad, and its own training step."""

import keras
import numpy as np
import tensorflow as tf
from batches import read_batches, read_job, report_rate
from keras import layers, ops


def build(job: dict) -> keras.Model:
    dense = bottom = keras.Input((13,))
    ids = [keras.Input((), dtype="int32") for _ in job["tables"]]
    for width in job["bottom_mlp"]:
        bottom = layers.Dense(width, "relu")(bottom)
    tables = [layers.Embedding(rows, job["embedding_dim"]) for rows in job["tables"].values()]
    vectors = ops.stack([bottom, *(t(own) for t, own in zip(tables, ids, strict=True))], axis=1)
    count = len(tables) + 1
    products = layers.Flatten()(ops.matmul(vectors, ops.transpose(vectors, (0, 2, 1))))
    rows, columns = np.tril_indices(count, -1)
    hidden = layers.Concatenate()([ops.take(products, rows * count + columns, axis=1), bottom])
    for width in job["top_mlp"]:
        hidden = layers.Dense(width, "relu")(hidden)
    return keras.Model([dense, *ids], layers.Dense(1)(hidden))


def main() -> None:
    job = read_job()
    model = build(job)
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adagrad(job["learning_rate"]), loss)
    train = tf.function(model.train_step)  # what `fit` runs, without its callbacks
    batches = [
        tf.nest.map_structure(tf.constant, ([dense, *ids], labels[:, None]))
        for dense, ids, labels in read_batches(job)
    ]
    report_rate(job, lambda batch: train(batch)["loss"], batches)


if __name__ == "__main__":
    main()

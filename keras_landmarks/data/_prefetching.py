"""How the pipelines of crops work ahead of training."""

import tensorflow as tf

from keras_landmarks._environment import usable_cores

#: Batches that are cut in Python share its lock, and each thread holds a batch in memory.
MOST_THREADS = 4


def cutting_threads() -> int:
    return min(usable_cores(), MOST_THREADS)


def prefetched(batches: tf.data.Dataset, count: int) -> tf.data.Dataset:
    options = tf.data.Options()
    # The tuner's thread sleeps for up to a minute, and the end of training can wait for it.
    options.autotune.enabled = False
    return batches.prefetch(count).with_options(options)

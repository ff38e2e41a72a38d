"""Totals over the whole batch, for losses that run on several `tf.distribute` replicas."""

import tensorflow as tf


def replica_count() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def batch_total(values: tf.Tensor) -> tf.Tensor:
    """The sum of `values` over all replicas. It is meant for counts, and has no gradient."""
    total = tf.stop_gradient(tf.reduce_sum(values))
    context = tf.distribute.get_replica_context()
    return context.all_reduce("SUM", total) if context and replica_count() > 1 else total

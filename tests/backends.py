"""What a test needs in order to run unchanged on TensorFlow, JAX and PyTorch."""

import keras

BACKEND = keras.backend.backend()


def to_numpy(tensors):
    return keras.tree.map_structure(keras.ops.convert_to_numpy, tensors)


def compiled(function):
    """The function under XLA on TensorFlow and JAX. On PyTorch it stays as it is."""
    if BACKEND == "jax":
        import jax

        return jax.jit(function)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        return tf.function(function, jit_compile=True, autograph=False)
    return function


def gradients(function, *arrays, weights=()):
    """The gradients of the scalar `function(*arrays)`, for each array and then each weight."""
    tensors = [keras.ops.convert_to_tensor(array) for array in arrays]
    if BACKEND == "jax":
        import jax

        def stateless(values):
            with keras.StatelessScope(list(zip(weights, values[len(tensors) :], strict=True))):
                return function(*values[: len(tensors)])

        return to_numpy(jax.jit(jax.grad(stateless))([*tensors, *(x.value for x in weights)]))
    if BACKEND == "torch":
        import torch

        sources = [*(x.requires_grad_() for x in tensors), *(x.value for x in weights)]
        return to_numpy(list(torch.autograd.grad(function(*tensors), sources)))
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(tensors)
        result = function(*tensors)
    found = tape.gradient(result, [*tensors, *(x.value for x in weights)])
    return [tf.convert_to_tensor(gradient).numpy() for gradient in found]

"""JAX's forms. Every shape is fixed by the inputs' shapes, so that `jax.jit` compiles them."""

"""PyTorch's forms. They run eagerly, and on the device of their inputs."""

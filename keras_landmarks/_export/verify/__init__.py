"""Running a written export beside Keras, on the user's data or on generated inputs."""

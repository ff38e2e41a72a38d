"""The pixels task: a class for every pixel, from a patch classifier in dense form."""

"""The same as `keras-landmarks train`. With no argument, it runs the demo."""

import sys

from keras_landmarks.__main__ import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])

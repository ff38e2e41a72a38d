LM=6
20.47 34.24
73.76 48.76
75.58 30.64
43.94 52.07
41.86 27.44
29.79 37.14
IMAGE=../photographs/fish0.png
ID=fish0

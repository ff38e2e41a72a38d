flip_idx:
- 0
- 2
- 1
kpt_shape:
- 3
- 3
names:
- bright
- dark
train: images/train

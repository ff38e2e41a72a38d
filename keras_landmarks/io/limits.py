"""Size limits for the files that are read. Each is above real use, and the manual lists it."""

MAX_SCAN_SIDE = 16_384
#: 4096 cubed. Shrinking reads a slice at a time, so a file may be larger than memory.
MAX_SCAN_VOXELS = 2**36
MAX_VOXELS_IN_MEMORY = 2**32
#: The text at the start of a NRRD or MetaImage file.
MAX_HEADER_BYTES = 4_000_000

#: The image limits also apply to masks and to the slices of a stack.
MAX_IMAGE_SIDE = 65_535
#: 16,384 squared. A phone's largest photographs have 200 million.
MAX_IMAGE_PIXELS = 2**28
MAX_CHANNELS = 256
#: Pixels times channels.
MAX_IMAGE_VALUES = 2**31

#: For one points file, or the YOLO label file of one image.
MAX_POINTS_BYTES = 16_000_000
#: In one TPS record, or one of its curves.
MAX_TPS_POINTS = 100_000
#: One kilometre. A larger coordinate can only be a damaged number.
MAX_COORDINATE_MM = 1_000_000

#: A surface scan has up to five million triangles. A text file takes up to 250 bytes for each.
MAX_TRIANGLES, MAX_MESH_BYTES = 20_000_000, 2_000_000_000

#: For the labels of a whole split. COCO's largest keypoint file has 240 MB.
MAX_LABEL_BYTES = 1_000_000_000
MAX_YAML_BYTES = 500_000
MAX_KEYPOINTS = 1000
MAX_POSE_CLASSES = 10_000
#: Objects times keypoints, labelled or not. COCO-WholeBody has 35 million.
MAX_KEYPOINTS_IN_ALL = 100_000_000

#: 8192 squared, which is twice an 8K frame.
MAX_FRAME_PIXELS = 2**26
#: A month at 30 frames a second.
MAX_FRAMES = 80_000_000
#: The poses in one frame that can be tracked.
MAX_ANIMALS = 1000

#: One byte of gzip, zlib or PNG data decompresses to at most this many bytes.
DEFLATE_BEST_RATIO = 1032

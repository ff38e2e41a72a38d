"""Labelled poses, in COCO and YOLO-pose files."""

"""Readers for pose labels in the COCO and YOLO-pose formats."""

"""YOLO-pose networks from other tools: reading their layout, and giving them a decoder."""

"""The result files and the report sections of `predict`."""

from pathlib import Path

import numpy as np

from keras_landmarks._tasks.findings import Gallery, Picture, Section, Table
from keras_landmarks._tasks.pose.image_ids import coco_identity
from keras_landmarks._tasks.pose.metadata import PosePredictor, skeleton_for
from keras_landmarks._tasks.pose.pictures import REPORT_SIDE, draw_poses
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks._tasks.pose.tiled_detection import Search
from keras_landmarks.io import read_rgb
from keras_landmarks.io.poses.coco import coco_results, write_coco_results

RESULTS_SUFFIX, PICTURE_SUFFIX = ".pose.json", ".pose.jpg"
MAX_PICTURE_SIDE = 4096


def predict_poses(
    predictor: PosePredictor, source: Path, folder: Path, data: PoseData
) -> list[Section]:
    pixels = read_rgb(source)
    found = Search(predictor, data)(pixels, source)
    classes = found["classes"].max(initial=0) + 1
    skeleton = skeleton_for(predictor.metadata, found["keypoints"].shape[1], classes)
    results = coco_results(found, *coco_identity(source, data, skeleton))
    named = ({**result, "file_name": source.name} for result in results)
    write_coco_results(folder / (source.stem + RESULTS_SUFFIX), named)
    picture = draw_poses(pixels, found, skeleton, max_side=MAX_PICTURE_SIDE)
    picture.save(folder / (source.stem + PICTURE_SUFFIX), quality=90, subsampling=0)
    picture.thumbnail((REPORT_SIDE, REPORT_SIDE))
    doubt = float(1 - found["scores"].min(initial=1))
    scale = "" if np.isnan(found["scale"]) else round(float(found["scale"]), 3)
    return [
        Table("Detections", ["image", "objects", "scale"], [[source.name, len(results), scale]]),
        Gallery("Poses", [Picture(source.name, np.asarray(picture), doubt)]),
    ]

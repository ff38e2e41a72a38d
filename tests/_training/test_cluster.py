import json

import pytest

from keras_landmarks import InputError
from keras_landmarks._training.team import Cluster, read_cluster


def config(role="worker", index=0, **cluster):
    cluster = cluster or {"worker": ["a:1", "b:1"]}
    return json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", None),
        ("{}", None),
        (config(worker=["a:1"]), None),
        (config(index="1"), Cluster(("a:1", "b:1"), 1)),
        (config(worker=["a:1"], chief=["[::1]:2"]), Cluster(("[::1]:2", "a:1"), 1)),
    ],
)
def test_the_chief_comes_first_and_one_worker_is_no_cluster(text, expected, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    assert read_cluster() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (config().replace('"', "'"), "Invalid JSON"),
        ("[]", "object"),
        ('{"cluster": {"worker": ["a:1"]}}', "task: Field required"),
        (config(index=2), "task.index is 2"),
        (config("chief"), "cluster.chief has 0"),
        (config("evaluator"), "task.type"),
        (config(worker=["a:1"], ps=["b:1"]), "cluster.ps"),
        (config(worker="a:1,b:1"), "cluster.worker"),
        (config(worker=["a:1", "b"]), "'b' is not HOST:PORT"),
        (config(worker=["a:1", "a:1"]), "one address"),
        (config("chief", chief=["a:1", "b:1"]), "cluster.chief must have one"),
    ],
)
def test_a_malformed_config_names_its_fault(text, cause, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(InputError, match=f"TF_CONFIG.*{cause}"):
        read_cluster()

import json

import numpy as np
import pytest

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, index_to_mm, mm_to_index
from keras_landmarks.io import Landmarks, Scan, read_landmarks, read_scan, write_landmarks
from keras_landmarks.io.matching import match_by_name

NAN = [np.nan] * 3
POINTS = [[1.5, -2.25, 3], [4, 5, 6.5]]
FCSV = (
    "# Markups fiducial file version = 4.11\n# CoordinateSystem = LPS\n"
    "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
    "0,1.5,-2.25,3,0,0,0,1,1,1,0,a,,node\n1,4,5,6.5,0,0,0,1,1,1,0,b,,node\n"
)
CSV = "label,x,y,z\na,1.5,-2.25,3\nb,4,5,6.5\n"


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_landmarks(tmp_path / name, **options)

    return read


def markups(*points, **keys):
    return {"markups": [{"type": "Fiducial", **keys, "controlPoints": list(points)}]}


def european(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize("suffix", [".mrk.json", ".fcsv", ".csv"])
def test_what_is_written_is_read(tmp_path, suffix):
    names = ["Skull-1", 'a, "b"; c', "=1+1", "'=x", "Schädel", "#7", "007"]
    points = np.array([*POINTS, NAN, [0, 0, 0], [1e-7, 1 / 3, -1e3], [1, 2, 3], [3, 2, 1]])
    write_landmarks(tmp_path / f"a{suffix}", Landmarks(names, points), descriptions=["a,\nb"] * 7)
    found = read_landmarks(tmp_path / f"a{suffix}")
    assert found.names == names
    np.testing.assert_array_equal(found.points_mm, points)


def test_slicer_is_told_that_a_point_is_not_placed(tmp_path):
    write_landmarks(tmp_path / "a.mrk.json", Landmarks(["a", "b"], np.array([POINTS[0], NAN])))
    (markup,) = json.loads((tmp_path / "a.mrk.json").read_text())["markups"]
    assert markup["coordinateSystem"] == "LPS"
    assert [p["positionStatus"] for p in markup["controlPoints"]] == ["defined", "undefined"]


def test_mismatched_shapes_write_nothing(tmp_path):
    with pytest.raises(InputError, match=r"Received \(2, 3\)"):
        write_landmarks(tmp_path / "a.mrk.json", Landmarks(["a"], np.array(POINTS)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("system", "code", "position"), [("LPS", 1, [10, 20, 30]), ("RAS", 0, [-10, -20, 30])]
)
def test_lps_and_ras_load_as_one_point(read, system, code, position):
    text = ",".join(map(str, position))
    for found in [
        read("a.mrk.json", markups({"position": position}, coordinateSystem=system)),
        read("a.fcsv", f"# CoordinateSystem = {code}\n0,{text},0,0,0,1,1,1,0,a,,"),
        read("a.fcsv", f"# CoordinateSystem = {system},,,\n0,{text},0,0,0,1,1,1,0,a,,"),
        read("a.csv", f"label,{','.join(system)}\na,{text}"),
        read("a.csv", f"# Coordinate system: {system}\nx,y,z\n{text}"),
        read("a.csv", f"x,y,z\n{text}\n# CoordinateSystem = {system}"),
        read("a.csv", f"x,y,z,coordinate_system\n{text},{system}"),
        read("a.csv", text, coordinate_system=system.lower()),
    ]:
        assert found.points_mm.tolist() == [[10, 20, 30]]


def test_a_padded_title_below_the_header_is_not_a_point(read):
    assert read("a.fcsv", FCSV.replace("NodeID\n", f"NodeID\nSkull 12{',' * 13}\n")).names == [
        "a",
        "b",
    ]


def test_a_file_overrules_the_option_and_says_so(read):
    with pytest.warns(UserWarning, match="says that it is LPS"):
        assert read("a.fcsv", FCSV, coordinate_system="RAS").points_mm.tolist() == POINTS


def test_only_defined_points_are_labelled(read):
    statuses = ["undefined", "preview", "missing"]
    points = [{"position": [1, 2, 3], "positionStatus": status} for status in statuses]
    points += [{"position": ""}, {"position": [0, 0, 0], "positionStatus": "defined"}]
    np.testing.assert_array_equal(read("a.json", markups(*points)).points_mm, [NAN] * 4 + [[0] * 3])
    fcsv = FCSV.replace("a,,node", "a,,node,0,0").replace("b,,node", "b,,node,2,0")
    for status in ("0,0", "1,0", "3,1", "0", "0.0,0.0"):
        assert read("a.fcsv", fcsv.replace("node,0,0", f"node,{status}")).labelled.tolist() == [
            0,
            1,
        ]
    assert read("a.fcsv", fcsv.replace("NodeID", "NodeID,rater")).labelled.all()
    table = "label,l,p,s,defined\na,1,2,3,0\nb,0,0,0,1\nc,NA,NA,NA,1"
    assert read("a.csv", table).labelled.tolist() == [False, True, False]


def test_other_units_become_millimetres(read):
    micrometres = markups({"position": [1000, 0, 0]}, coordinateUnits=["um", "UCUM", "micrometer"])
    assert read("a.mrk.json", micrometres).points_mm.tolist() == [[1, 0, 0]]
    assert read("a.csv", "L (µm),P (cm),S [mm]\n1000,1,1").points_mm.tolist() == [[1, 10, 1]]
    for table in ("# Units: microns\nl,p,s\n1000,0,0", "l,p,s,unit\n1000,0,0,um"):
        assert read("a.csv", table).points_mm.tolist() == [[1, 0, 0]]


SAVED_BY_PEOPLE = {
    "bom": lambda text: "\ufeff" + text,
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 1)[:-1] + "\r",
    "semicolons and decimal commas": european,
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "padding": lambda text: text.replace("\n", ",,,\n,,,,,\n\n"),
    "title": lambda text: "Skull 12, second pass\n\n" + text,
    "quotes": lambda text: "\n".join(f'"{row}"'.replace(",", '","') for row in text.splitlines()),
    "upper case": lambda text: text.replace("label", "LABEL").replace("x,y,z", "X,Y,Z"),
    "minus sign": lambda text: text.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("change", SAVED_BY_PEOPLE)
@pytest.mark.parametrize(("name", "text"), [("a.fcsv", FCSV), ("a.csv", CSV)], ids=["fcsv", "csv"])
def test_files_as_people_save_them(read, name, text, change):
    found = read(name, SAVED_BY_PEOPLE[change](text), coordinate_system="LPS")
    assert (found.names, found.points_mm.tolist()) == (["a", "b"], POINTS)


@pytest.mark.parametrize(
    "text",
    [
        "z,Name,y,note,x\n3,a,-2.25,hard to see,1.5\n6.5,b,5,,4",
        '"","x","y","z"\n"a",1.5,-2.25,3\n"b",4,5,6.5',
        "id,x_mm,y_mm,z_mm,label\n1,1.5,-2.25,3,a\n2,4,5,6.5,b",
        "a 1.5  -2.25 3\nb 4 5 6.5",
    ],
)
def test_table_layouts(read, text):
    found = read("a.csv", text, coordinate_system="LPS")
    assert (found.names, found.points_mm.tolist()) == (["a", "b"], POINTS)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", CSV, "--coordinate-system"),
        ("a.csv", CSV.replace("1.5", "1,5"), "line 2: 5 values"),
        ("a.csv", CSV.replace("1.5", ""), "line 2: expected a coordinate"),
        ("a.csv", CSV.replace("1.5", "01-May"), "'01-May'"),
        ("a.csv", CSV.replace("1.5", '"1,500"'), "decimals or thousands"),
        ("a.csv", CSV.replace("a,1", '"a,1'), "quotation mark"),
        ("a.csv", CSV.replace("x,", "x (px),"), "in millimetres"),
        ("a.csv", CSV.encode("utf-16"), "UTF-8"),
        ("a.csv", "1.5,2,3,0\n4.5,5,6,0", "no header"),
        ("a.csv", "scan,label,l,p,s\nA,a,1,2,3\nB,b,1,2,3", "several specimens"),
        ("a.csv", "l,p,s\n112345678901,2,3", "decimal point"),
        ("a.csv", CSV + "Total,5.5,2.75,9.5", "line 4: a total"),
        ("a.csv", "l,p,s,units\n1,2,3,voxels", "measured in 'voxels'"),
        ("a.csv", "l,p,s,units\n1,2,3,mm\n1,2,3,cm", "more than one unit"),
        ("a.fcsv", FCSV + FCSV.replace("LPS", "0"), "more than one coordinate system"),
        ("a.fcsv", FCSV + FCSV.replace("x,y", "y,x"), "two files joined"),
        ("a.fcsv", "", "empty"),
        ("a.fcsv", FCSV[:-30], "line 5: too few values"),
        ("a.fcsv", FCSV.replace(".25", ",25").replace("1.5", "1,5"), "line 4.*do not line up"),
        ("a.fcsv", FCSV.replace("= LPS", "= 2"), "not 'IJK'"),
        ("a.fcsv", FCSV.replace("# CoordinateSystem = LPS\n", ""), "--coordinate-system"),
        ("a.mrk.json", json.dumps(markups({"position": [1, 2, 3]}))[:-5], "truncated"),
        ("a.mrk.json", markups({"position": [1, 2]}), "three numbers"),
        ("a.mrk.json", markups({"position": [1, True, None]}), "three numbers"),
        ("a.mrk.json", markups({"position": [1, 2, 3], "positionStatus": "set"}), "'set'"),
        ("a.mrk.json", markups(coordinateSystem="IJK"), "LPS or RAS"),
        ("a.mrk.json", {"markups": "none"}, "not a list"),
        ("a.json", {"images": []}, "neither"),
        ("a.json", [{"direction": "PIR"}], "voxel indices"),
        ("a.json", [{"label": 1, "X": 1, "Y": 1, "Z": 1}], "direction"),
        ("a.mps", "<point_set_file><point_set>", "truncated"),
        ("a.mps", "<a><point_set><point><x>1</x></point></point_set></a>", "missing"),
        ("a.xlsx", "-", "not a points file"),
    ],
)
def test_faults_name_the_file_and_the_cause(read, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(name, content)


def test_an_mitk_geometry_moves_its_points(read):
    matrix = " ".join(f'm_{r}_{c}="{2 * (c == (r + 1) % 3)}"' for r in range(3) for c in range(3))
    found = read(
        "a.mps",
        f"<point_set_file><point_set><time_series><Geometry3D><IndexToWorld {matrix}/>"
        '<Offset x="10" y="0" z="0"/></Geometry3D><point><id>4</id><x>1</x><y>2</y><z>3</z></point>'
        "</time_series></point_set></point_set_file>",
    )
    assert (found.names, found.points_mm.tolist()) == (["4"], [[14, 6, 2]])


def test_verse_indices_follow_their_direction_not_the_scans(read):
    scan = Scan(np.zeros((10, 20, 30)), compose(np.diag([1, 2, 3]), [5, 6, 7]))
    content = [{"direction": ["P", "I", "R"]}, {"label": 20, "X": 4, "Y": 5, "Z": 1}]
    found = read("a.json", content, scan=scan)
    np.testing.assert_allclose(found.points_mm, [index_to_mm([8, 4, 24], scan.affine)])


def test_each_real_verse_centroid_lies_in_its_vertebra(shared_data):
    folder = shared_data / "formats" / "verse"
    mask_path = folder / "sub-verse004_seg-vert_msk.nii.gz"
    found = read_landmarks(folder / "sub-verse004_seg-subreg_ctd.json", scan=mask_path)
    mask = read_scan(mask_path)
    indices = mm_to_index(found.points_mm, mask.affine).round().astype(int)
    assert mask.array[*indices.T].tolist() == list(map(int, found.names)) == list(range(16, 25))


@pytest.mark.parametrize(
    ("name", "count", "label", "point"),
    [
        ("fcsv/L1.fcsv", 2, "L1-P1", [-43.377, -23.134, 0]),
        ("fcsv/Skull_LMs.fcsv", 51, "1", [-9.237, -24.834, 10.068]),
        ("fcsv/midsag.fcsv", 56, "midsag2", [-12.5, 93.5, 7.5]),
        (
            "fcsv/sub-0010_space-T1w_desc-groundtruth_afids.fcsv",
            32,
            "1",
            [84.011, -136.672, 156.463],
        ),
        ("mrk_json/tpl-MNI152NLin2009cAsym_afids.fcsv", 32, "1", [0.231, -2.933, -4.899]),
        ("mrk_json/tpl-MNI152NLin2009cAsym_afids.json", 32, "1", [0.231, -2.933, -4.899]),
        ("mps/ct_landmarks.mps", 3, "0", [-70.832, 65.557, -47.779]),
        ("mps/pointset.mps", 3, "0", [10.235, -87.05, 1773.702]),
    ],
)
def test_real_points_files(shared_data, name, count, label, point):
    found = read_landmarks(shared_data / "formats" / name)
    assert (found.labelled.sum(), found.names[0]) == (count, label)
    np.testing.assert_allclose(found.points_mm[0], point, atol=1e-3)


@pytest.mark.parametrize(
    ("first", "second", "names", "rows_of_second"),
    [
        ("a b", "b a", "a b", [1, 0]),
        ("A_Skull-1 A_Skull-2", "B_Skull-2 B_Skull-1", "1 2", [1, 0]),
        ("F-1 F-2", "F-2", "F-1 F-2", [np.nan, 0]),
        ("A-1 nasion", "Nasion 1", "1 nasion", [1, 0]),
        ("L-1 R-1", "R-1", "L-1 R-1", [np.nan, 0]),
        ("01 02", "2.0 1.0", "01 02", [1, 0]),
        ("Me ME", "ME", "Me ME", [np.nan, 0]),
    ],
)
def test_points_are_matched_by_name(first, second, names, rows_of_second):
    files = {
        path: Landmarks(labels, np.repeat(np.arange(len(labels))[:, None], 3, axis=1))
        for path, labels in enumerate([first.split(), second.split()])
    }
    found, points, _ = match_by_name(files)
    assert found == names.split()
    np.testing.assert_array_equal(points[1, :, 0], rows_of_second)

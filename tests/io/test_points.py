import json
import warnings

import numpy as np
import pytest

from keras_landmarks._errors import InputError
from keras_landmarks._geometry.affines import compose, index_to_mm, mm_to_index
from keras_landmarks.io import Landmarks, Scan, read_landmarks, read_scan, write_landmarks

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


def test_a_point_that_is_not_placed_has_no_numbers(tmp_path):
    landmarks = Landmarks(["a", "#7"], np.array([POINTS[0], [0, np.nan, 0]]))
    for suffix in (".mrk.json", ".fcsv", ".csv"):
        write_landmarks(tmp_path / f"a{suffix}", landmarks)
        found = read_landmarks(tmp_path / f"a{suffix}")
        assert (found.names, found.labelled.tolist()) == (["a", "#7"], [True, False])
    (markup,) = json.loads((tmp_path / "a.mrk.json").read_text())["markups"]
    assert markup["coordinateSystem"] == "LPS"
    stored = [(point["position"], point["positionStatus"]) for point in markup["controlPoints"]]
    assert stored == [(POINTS[0], "defined"), ("", "undefined")]
    for suffix in (".fcsv", ".csv"):
        last_row = (tmp_path / f"a{suffix}").read_text().splitlines()[-1].split(",")
        assert last_row[1:4] == ["", "", ""]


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
        read("a.mrk.json", markups({"position": position}, coordinateSystem=str(code))),
        read("a.fcsv", f"a,{text},1,1", coordinate_system=system),
        read("a.csv", f"x,y,z,space\n{text},{system}"),
        read("a.csv", f"x_{system},y_{system},z ({system})\n{text}"),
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
    points += [{"position": ""}, {"positionStatus": "defined"}, {"position": ["NA"] * 3}]
    points += [{"position": [0, 0, 0], "positionStatus": "defined"}]
    np.testing.assert_array_equal(read("a.json", markups(*points)).points_mm, [NAN] * 6 + [[0] * 3])
    fcsv = FCSV.replace("a,,node", "a,,node,0,0").replace("b,,node", "b,,node,2,0")
    for status in ("0,0", "1,0", "3,1", "0", "0.0,0.0"):
        assert read("a.fcsv", fcsv.replace("node,0,0", f"node,{status}")).labelled.tolist() == [
            0,
            1,
        ]
    assert read("a.fcsv", fcsv.replace("NodeID", "NodeID,rater")).labelled.all()
    table = "label,l,p,s,defined\na,1,2,3,0\nb,0,0,0,1\nc,NA,NA,NA,1"
    assert read("a.csv", table).labelled.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("heading", "no", "yes"),
    [("positionStatus", "0", "2"), ("Status", "missing", "ok"), ("missing", "TRUE", "")],
)
def test_a_column_takes_a_point_back(read, heading, no, yes):
    found = read("a.csv", f"l,p,s,{heading}\n0,0,0,{no}\n0,0,0,{yes}")
    assert found.labelled.tolist() == [False, True]


@pytest.mark.parametrize(
    "ending", [",,\r,{},0\n", ",,node\r\r,{},0\r\n", ",note\r,,{},1\n", ",,\n,{},0,,\n"]
)
def test_a_carriage_return_before_the_status_ends_no_row(read, ending):
    rows = FCSV.replace("a,,node\n", "a" + ending.format(2))
    found = read("a.fcsv", rows.replace("b,,node\n", "b" + ending.format(0)))
    assert found.names == ["a", "b"]
    np.testing.assert_array_equal(found.points_mm, [POINTS[0], NAN])


@pytest.mark.parametrize(
    ("unit", "stored", "has_scan", "expected", "warning"),
    [
        ("um", [8, 6, 4], True, [8, 6, 4], None),
        (["cm", "UCUM", "centimeter"], [0.8, 0.6, 0.4], True, [0.8, 0.6, 0.4], None),
        ("in", [8, 6, 4], True, [8, 6, 4], None),
        ("um", [8000, 6000, 4000], True, [8, 6, 4], None),
        ("um", [-8, -6, 4], True, [-8, -6, 4], "do not lie on their scan"),
        ("um", [8, 6, 4], False, [8, 6, 4], "'um'.*read as written"),
        ("mm", [8000, 0, 0], False, [8000, 0, 0], None),
    ],
)
def test_the_scan_decides_slicers_unit(read, unit, stored, has_scan, expected, warning):
    scan = Scan(np.zeros((10, 10, 10)), np.eye(4)) if has_scan else None
    with pytest.warns(match=warning) if warning else warnings.catch_warnings(action="error"):
        found = read("a.mrk.json", markups({"position": stored}, coordinateUnits=unit), scan=scan)
    np.testing.assert_allclose(found.points_mm, [expected])


@pytest.mark.parametrize(
    ("name", "content", "warning"),
    [
        ("a.csv", "Skull 12 (RAS)\n" + CSV, "line 1 mentions RAS, but .* read as LPS"),
        ("a.csv", "# in voxels\n" + CSV, "mentions voxels"),
        ("a.csv", "Positions in µm\n" + CSV, "mentions µm"),
        ("a.fcsv", "# numPoints = 3\n" + FCSV, "truncated"),
        ("a.json", markups({"position": [1, 2, 3]}, type="Plane"), "Plane holds no landmarks"),
    ],
)
def test_what_is_not_applied_is_named(read, name, content, warning):
    with pytest.warns(UserWarning, match=f"{name}.*{warning}"):
        read(name, content, coordinate_system="LPS")


def test_a_tables_units_become_millimetres(read):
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
        ("a.csv", "l,p,s,frame\n1,2,3,0\n1,2,4,1", "a set of points for each frame"),
        ("a.fcsv", "", "empty"),
        ("a.json", {"@schema": "markups-schema-v2.0.0.json#", **markups()}, "schema 2"),
        ("a.json", [{"direction": "PIR"}, {"direction": "RAS"}], "more than one direction"),
        ("a.mps", "<a><point_set><Geometry3D/><point/></point_set></a>", "damaged"),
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


def test_verse_indices_of_another_grid_are_refused(read):
    scan = Scan(np.zeros((10, 20, 30)), np.diag([1, 2, 3, 1]))
    header = {"direction": ["P", "I", "R"], "zoom": [2, 3, 1], "shape": [20, 30, 10]}
    point = {"label": 20, "X": 4, "Y": 5, "Z": 1}
    assert read("a.json", [header, point], scan=scan).names == ["20"]
    for key, other in {"zoom": [1, 1, 1], "shape": [20, 25, 10]}.items():
        with pytest.raises(InputError, match=f"a scan with the {key}"):
            read("a.json", [{**header, key: other}, point], scan=scan)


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

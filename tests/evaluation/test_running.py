"""Report folders: resuming, other systems' files, comparisons, and the page in a browser."""

import csv
import dataclasses
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

import smpl_jax
from bmp_jax.config import BmpConfig
from hmr_cli.main import main
from hmr_core import load_results, read_image
from hmr_core.evaluation import progress
from hmr_core.evaluation.predictions import ResultsFile
from hmr_core.evaluation.running import Output, evaluate
from hmr_core.evaluation.tables import Table, as_latex
from smpl_jax import InputError
from smpl_jax.skeletons import COCO, H36M, SUPERSET
from tests.datasets.layouts.photos import write_coco
from tests.datasets.layouts.pw3d import write_3dpw
from tests.evaluation.oracle import Oracle, flawed

POSE = ("source", "betas", "global_orient", "body_pose")
RIGHT_LEG_FIRST = [11, 12, 14, 16, 11, 13, 15, 5, 5, 0, 0, 5, 7, 9, 6, 8, 10]  # from COCO's joints
NASTY = "=1+1 <img src=x onerror=document.title='run'> | _a_ & 100% {b} [c](d)"


@pytest.fixture
def hmr(store, monkeypatch):
    monkeypatch.setenv("HMR_DATA", str(store.at.folder))
    return lambda *words: main(["evaluate", *map(str, words), "--overlays", "1"])


@pytest.fixture(scope="module")
def report(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    evaluate(Oracle(store.body, store.scenes("3dpw"), flawed), store.open("3dpw"), Output(out, 1), {})
    return out


@pytest.fixture(scope="module")
def rows(report):
    with np.load(report / "results.npz") as file:
        return dict(file)


def read(folder):
    return json.loads((folder / "report.json").read_text())


def save(path, rows, *names, **changed):
    np.savez(path, **{name: rows[name] for name in names} | changed)
    return path


def test_the_report_holds_the_protocol_breakdowns_and_quotes(report):
    record = read(report)
    assert all(low <= record["metrics"][name] <= high for name, (low, high) in record["intervals"].items())
    assert record["pck_curves"]["Paper's protocol"][50] == pytest.approx(record["metrics"]["pck_matched"])
    assert np.mean(list(record["by_joint"]["mpjpe"].values())) == pytest.approx(record["metrics"]["mpjpe"])
    assert list(record["by_sequence"]) == ["downtown_arguing_00", "outdoors_fencing_01"]
    assert "male and female" in record["protocol"]["ground_truth"] and record["protocol"]["images"] == 8
    assert re.search(r"leaves out \d of 12 people", record["flags"][0])
    assert record["speed"]["median_seconds_per_scene"] > 0
    with (report / "report.csv").open() as file:
        lines = {line["column"]: line for line in csv.DictReader(file) if line["row"] == "PVE (mm)"}
    assert float(lines["Strict"]["value"]) == record["metrics"]["strict_pve"]
    assert (lines["BMP, quoted"]["value"], lines["BMP, quoted"]["origin"]) == ("119.3", "quoted, not comparable")
    assert "2 sequences here, not 24" in (report / "report.md").read_text()
    assert not (report / ".unfinished").exists()


def test_a_stopped_evaluation_resumes_unless_something_changed(store, report, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SAVE_SECONDS", 0)
    oracle, done = Oracle(store.body, store.scenes("3dpw"), flawed), iter(range(2))

    def run(weights="a", on_scene=lambda: None, batch_size=1, **options):
        output = Output(tmp_path, 0, on_scene=on_scene)
        return evaluate(oracle, store.open("3dpw", options=options), output, {"weights": weights}, batch_size)

    with pytest.raises(StopIteration):
        run(on_scene=lambda: next(done))
    with pytest.raises(InputError, match="the weights changed"):
        run("b")
    with pytest.raises(InputError, match="the labels and the benchmark's options changed"):
        run(stride=2)
    image = store.at.root("3dpw") / store.scenes("3dpw")[1].views[0].source
    original = image.read_bytes()
    shutil.copyfile(image.with_name("image_00003.jpg"), image)
    with pytest.raises(InputError, match="the images changed"):
        run()
    image.write_bytes(original)

    assert run(batch_size=2).metrics == read(report)["metrics"] and oracle.calls == 8
    (people, meta), (whole, its_meta) = (load_results(folder / "results.npz") for folder in (tmp_path, report))
    np.testing.assert_equal(people.columns(), whole.columns())
    assert meta == its_meta


def test_our_own_results_score_the_same_again(hmr, report, tmp_path):
    assert hmr(report / "results.npz", "--benchmark", "3dpw", "--out", tmp_path) == 0
    for key in ("metrics", "intervals", "protocol", "by_joint"):
        assert read(tmp_path)[key] == read(report)[key]
    assert hmr(report / "results.npz", "--benchmark", "3dpw", "--out", report, "--overwrite") == 2


def test_weights_without_the_h36m_regressor_are_scored_with_it(hmr, store, tmp_path, monkeypatch):
    oracle = Oracle(smpl_jax.load(store.at.file("smpl_neutral")), store.scenes("3dpw"))
    oracle.config = BmpConfig()
    monkeypatch.setattr("hmr_cli.contestants.method_of", lambda name, **_: "bmp")
    monkeypatch.setattr("bmp_jax.load", lambda *_, **__: oracle)
    assert hmr("weights.pth", "--benchmark", "3dpw", "--batch-size", 3, "--out", tmp_path) == 0
    assert read(tmp_path)["protocol"]["regressor"] == "J_regressor_h36m" and read(tmp_path)["metrics"]["pve"] < 0.02
    assert hmr("weights.pth", "--benchmark", "3dhp", "--out", tmp_path / "rig") == 2


def test_a_bare_file_in_any_order_scores_what_it_holds(hmr, report, rows, tmp_path):
    order = np.random.default_rng(0).permutation(len(rows["score"]))
    rows, ours = {name: column[order] for name, column in rows.items() if name != "meta"}, read(report)["metrics"]
    windows = np.strings.replace(rows["source"], "/", "\\").astype(bytes)
    path = save(tmp_path / "a.npz", rows, *POSE, source=windows, body_pose=rows["body_pose"].reshape(-1, 23, 3))
    assert hmr(path, "--benchmark", "3dpw", "--out", tmp_path / "a") == 0
    record = read(tmp_path / "a")
    assert record["metrics"] == pytest.approx(
        {name: ours[name] for name in ("pck_matched", "auc", "mpjpe", "pa_mpjpe", "pve")}
    )
    assert "keypoints2d" in record["left_out"]["recall"]

    path = save(tmp_path / "b.npz", rows, *POSE, "keypoints2d", "keypoints3d")
    assert hmr(path, "--benchmark", "3dpw", "--out", tmp_path / "b") == 0
    assert read(tmp_path / "b")["metrics"] == pytest.approx(ours, rel=1e-5)


@pytest.mark.parametrize("field", ["points", "keypoints3d"])
def test_joints_alone_are_scored_without_a_body(hmr, store, tmp_path, field):
    oracle = Oracle(store.body, store.scenes("mupots"))
    found = [
        (view.source, own)
        for scene in store.scenes("mupots")
        for view in scene.views
        for own in oracle.guesses(view.source)
    ]
    joints = [own.joints if field == "points" else own.joints[COCO.slots_in(H36M)] for _, own in found]
    path = save(tmp_path / "joints.npz", {}, source=[source for source, _ in found], **{field: joints})
    assert hmr(path, "--benchmark", "mupots", "--option", "sequences=TS1,TS6,TS7", "--out", tmp_path / "out") == 0
    record = read(tmp_path / "out")
    assert [record["metrics"][name] for name in ("pck_all", "recall", "depth_order")] == pytest.approx([1, 1, 1])
    assert record["metrics"]["strict_mpjpe"] < 0.02
    assert any("12 limb joints" in flag for flag in record["flags"]) == (field == "keypoints3d")


def test_a_rigs_results_join_by_clip_and_frame(hmr, store, tmp_path):
    oracle = Oracle(store.body, store.scenes("3dhp"), rig=True)
    benchmark = store.open("3dhp", "all", {"subjects": ["S7", "S8"]}, rig=True)
    first = evaluate(oracle, benchmark, Output(tmp_path / "a", 1), {})
    assert list(first.by_subject) == ["S7", "S8"] and "61.49" not in (tmp_path / "a/report.csv").read_text()
    assert "65.77" in (tmp_path / "a/report.csv").read_text()
    assert hmr(tmp_path / "a", "--benchmark", "3dhp", "--out", tmp_path / "b") == 0
    assert read(tmp_path / "b")["metrics"] == first.metrics
    assert set(load_results(tmp_path / "b/results.npz")[0].source) == {"S7/Seq1", "S7/Seq2", "S8/Seq1", "S8/Seq2"}
    with np.load(tmp_path / "a/results.npz") as rows:
        centred = save(tmp_path / "c.npz", rows, "source", "frame", points=rows["points"] - rows["points"][:, :1])
    assert hmr(centred, "--benchmark", "3dhp", "--out", tmp_path / "c") == 2


def test_coco_by_name_needs_only_pixels_and_scores(hmr, store, open_body, tmp_path):
    write_coco(store.at.root("coco"), open_body, "val2017")
    labels = json.loads((store.at.root("coco") / "annotations/person_keypoints_val2017.json").read_text())
    names = {image["id"]: image["file_name"] for image in labels["images"]}
    people = [one for one in labels["annotations"] if any(one["keypoints"][2::3]) and not one["iscrowd"]]
    rows = {"source": [names[one["image_id"]] for one in people], "score": np.ones(len(people))}
    path = save(tmp_path / "a.npz", rows, *rows, keypoints2d=[np.reshape(one["keypoints"], (17, 3)) for one in people])
    assert hmr(path, "--benchmark", "coco", "--out", tmp_path / "out") == 0
    assert read(tmp_path / "out")["metrics"]["ap"] == 1


def test_rows_of_nan_match_nobody_and_an_empty_file_finds_nobody(hmr, report, rows, tmp_path):
    names = (*POSE, "transl", "keypoints2d")
    broken = {name: np.concatenate([rows[name], rows[name]]) for name in names}
    broken["body_pose"][: len(rows["source"])] = np.nan
    with pytest.warns(UserWarning, match="hold NaN"):
        assert hmr(save(tmp_path / "a.npz", broken, *names), "--benchmark", "3dpw", "--out", tmp_path / "a") == 0
    for name in ("mpjpe", "strict_pve", "recall"):
        assert read(tmp_path / "a")["metrics"][name] == pytest.approx(read(report)["metrics"][name])
    with pytest.warns(UserWarning, match="no rows"):
        empty = save(tmp_path / "b.npz", {}, **{name: [] for name in names})
        assert hmr(empty, "--benchmark", "3dpw", "--out", tmp_path / "b") == 0
    assert read(tmp_path / "b")["metrics"]["recall"] == 0 and "mpjpe" in read(tmp_path / "b")["undefined"]


def test_rows_that_join_nothing_are_flagged(hmr, rows, tmp_path):
    source = np.array(["elsewhere.jpg", *rows["source"][1:]])
    with pytest.warns(UserWarning, match="1 of the file's .* rows join no scene"):
        assert hmr(save(tmp_path / "a.npz", rows, *POSE, source=source), "--benchmark", "3dpw", "--out", tmp_path) == 0
    assert "elsewhere.jpg" in read(tmp_path)["flags"][0]


def exact_joints(store, name):
    """Returns the rows of a file with everyone's true joints and pixels."""
    oracle = Oracle(store.body, store.scenes(name))
    views = [view for scene in store.scenes(name) for view in scene.views]
    found = [
        (view.source, own.joints, own.fields["keypoints2d"]) for view in views for own in oracle.guesses(view.source)
    ]
    return dict(zip(("source", "points", "keypoints2d"), map(np.array, zip(*found, strict=True)), strict=True))


def test_other_axes_and_pixels_are_flagged_but_further_frames_leave_scores_comparable(hmr, store, tmp_path):
    rows = exact_joints(store, "3dpw")

    def record(name, **changed):
        assert (
            hmr(save(tmp_path / "a.npz", rows, *rows, **changed), "--benchmark", "3dpw", "--out", tmp_path / name) == 0
        )
        return read(tmp_path / name)

    assert "y down" in record("turned", points=rows["points"] * [1, -1, -1])["flags"][0]
    assert "Only 0 of 12" in record("resized", keypoints2d=3 * rows["keypoints2d"])["flags"][0]
    with pytest.warns(UserWarning, match="join no scene"):
        further = record("further", source=["imageFiles/a/image_00009.jpg", *rows["source"][1:]])
    assert len(further["flags"]) == 1 and "doubts" not in str(further["quoted"]["differences"])


def test_joints_are_projected_through_the_datasets_lens(store, tmp_path):
    rows, benchmark = exact_joints(store, "panoptic"), store.open("panoptic")
    stored, scene = ResultsFile(save(tmp_path / "a.npz", rows, "source", "points")), benchmark.scenes[0]
    stored.complete(None, ("joints", "cameras"), rig=False)
    wrists = stored.people(scene, *benchmark.source_of(scene)).keypoints2d[:, COCO.index("left_wrist")]
    labels = [person.sightings[0].keypoints.as_skeleton(COCO).points for person in scene.people]
    np.testing.assert_allclose(wrists, np.array(labels)[:, COCO.index("left_wrist")], atol=0.01)


def test_neighbours_with_only_boxes_are_told_apart(hmr, store, tmp_path):
    rows, people = exact_joints(store, "3dpw"), [person for scene in store.scenes("3dpw") for person in scene.people]
    low, high = rows["keypoints2d"].min(1), rows["keypoints2d"].max(1)
    spin = {"imgname": rows["source"], "center": (low + high) / 2, "scale": (high - low).max(1) / 100}
    joints = np.zeros((len(people), 24, 4))
    joints[:, H36M.slots_in(SUPERSET)] = np.insert(rows["points"], 3, 1, -1)
    options = ("--benchmark", "3dpw", "--option", f"prepared={save(tmp_path / 'spin.npz', spin, *spin, S=joints)}")
    assert hmr(save(tmp_path / "a.npz", rows, *rows, score=np.arange(12)), *options, "--out", tmp_path / "out") == 0
    metrics = read(tmp_path / "out")["metrics"]
    assert metrics["recall"] == 1 and metrics["strict_mpjpe"] < 0.02


def test_a_files_parameters_are_scored_with_the_h36m_regressor_or_a_warning(hmr, store, rows, tmp_path, monkeypatch):
    path = save(tmp_path / "a.npz", rows, *POSE, meta=json.dumps({"regressors": []}))
    assert hmr(path, "--benchmark", "3dpw", "--out", tmp_path / "a") == 0
    assert read(tmp_path / "a")["protocol"]["regressor"] == "J_regressor_h36m"
    monkeypatch.setenv("HMR_DATA", str(tmp_path))
    options = ("--body", shutil.copy(store.at.file("smpl_neutral"), tmp_path), "--out", tmp_path / "b")
    with pytest.warns(UserWarning, match="Joints will be estimated"):
        assert hmr(path, "--benchmark", "3dpw", *options) == 2  # the dataset is not there either


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: {"transl": 1000 * rows["transl"]}, "Give metres"),
        (lambda rows: {"keypoints3d": 100 * rows["keypoints3d"]}, "Give metres"),
        (lambda rows: {"points": rows["keypoints3d"][:, RIGHT_LEG_FIRST]}, "right leg first"),
        (lambda rows: {"body_pose": np.degrees(rows["body_pose"])}, "radians"),
        (lambda rows: {"keypoints2d": rows["keypoints2d"] / 320}, "pixels"),
        (lambda rows: {"body_pose": rows["body_pose"][:, :63]}, "body_pose has shape"),
        (lambda rows: {"betas": rows["betas"][1:]}, "one row for each person"),
        (lambda rows: {"body_pose": None}, "lacks: body_pose"),
        (lambda rows: {"source": None}, "no field source"),
        (lambda rows: {"source": rows["source"].astype(object)}, "Python objects"),
        (lambda rows: {"source": np.strings.add("x", rows["source"])}, "No row"),
        (lambda rows: {"meta": '{"format_version": 9}'}, "Upgrade"),
        (lambda rows: {"meta": '{"benchmark": {"scenes": "all"}}'}, "benchmark.scenes"),
        (lambda rows: {"meta": json.dumps({"cameras": {rows["source"][0]: {"size": [9, 9]}}})}, "original images"),
        (lambda rows: {"meta": '{"coordinates": "world"}'}, "a rig's results"),
    ],
)
def test_a_mistake_in_a_file_is_named(hmr, rows, tmp_path, capsys, change, message):
    fields = {
        name: value for name, value in ({name: rows[name] for name in POSE} | change(rows)).items() if value is not None
    }
    assert hmr(save(tmp_path / "a.npz", fields, *fields), "--benchmark", "3dpw", "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out/report.json").exists()


def test_files_and_earlier_reports_are_compared(hmr, report, rows, tmp_path):
    worse = save(tmp_path / "worse.npz", rows, *POSE, "keypoints2d", body_pose=0 * rows["body_pose"])
    assert hmr(report, worse, "--benchmark", "3dpw", "--out", tmp_path / "out") == 0
    record = read(tmp_path / "out")
    ours, theirs = (run["metrics"]["mpjpe"] for run in record["runs"].values())
    assert ours == read(report)["metrics"]["mpjpe"] < theirs and "do not compare" not in str(record["flags"])
    assert re.search(
        rf"\| MPJPE \(mm\) \| \*\*{ours:.1f}\*\* .* \| {theirs:.1f} ", (tmp_path / "out/report.md").read_text()
    )
    with pytest.warns(UserWarning, match="join no scene"):
        assert hmr(report, worse, "--benchmark", "3dpw", "--option", "stride=2", "--out", tmp_path / "other") == 0
    assert "do not compare" in read(tmp_path / "other")["flags"][0]
    limbs = save(tmp_path / "limbs.npz", rows, "source", "keypoints3d")
    assert hmr(report, limbs, "--benchmark", "3dpw", "--out", tmp_path / "limbs") == 0
    assert "differ in joints" in read(tmp_path / "limbs")["flags"][0]
    assert hmr(report, worse, "--benchmark", "mupots", "--out", tmp_path / "wrong") == 2


@pytest.fixture(scope="module")
def nasty_report(store, tmp_path_factory):
    """A report in which a sequence, and so its images, are named in every language that the report is written in."""
    folder = tmp_path_factory.mktemp("nasty")
    written = write_3dpw(folder / "3dpw", store.body, sequences={NASTY: ("male",), "b": ("male",)}, frames=1)
    other = dataclasses.replace(store, at=dataclasses.replace(store.at, datasets={"3dpw": written.root}))
    other.written = lambda name: written
    evaluate(Oracle(store.body, written.scenes.values()), other.open("3dpw"), Output(folder / "out"), {})
    return folder / "out"


def test_names_stay_text_in_the_tables(nasty_report):
    with (nasty_report / "report.csv").open() as file:
        assert f"'{NASTY}" in {line["row"] for line in csv.DictReader(file)}
    (line,) = [line for line in (nasty_report / "report.md").read_text().splitlines() if "onerror" in line]
    label = re.split(r"(?<!\\)\|", line)[1].strip()
    assert re.sub(r"\\(.)", r"\1", label) == NASTY and not set(re.sub(r"\\.", "", label)) & set("<>_[]&")
    latex = (nasty_report / "report.tex").read_text()
    assert r"\_a\_ \& 100\% \{b\} {[}c{]}(d)" in latex
    assert r"\input" not in as_latex(r"\input{a}", [], [Table("b", [r"\input{c}"], [])])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)


def test_a_browser_shows_the_page_with_names_as_text(nasty_report, tmp_path):
    if not (browser := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("needs Chromium or Chrome")
    alone = shutil.copy(nasty_report / "report.html", tmp_path)
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--disable-component-update"]
    options += [
        f"--user-data-dir={tmp_path / 'profile'}",
        "--window-size=1000,2600",
        f"--screenshot={tmp_path / 'a.png'}",
    ]
    shown = subprocess.run(
        [browser, *options, "--dump-dom", f"file://{alone}"], capture_output=True, check=True, timeout=120
    )
    page = Page(shown.stdout.decode())
    assert NASTY in page.text and "3DPW, test split" in page.text
    assert any(text.startswith(f"imageFiles/{NASTY}/image_00000.jpg") for text in page.text)
    sources = [own["src"] for _, own in page.tags if "src" in own]
    assert len(sources) == 2 and all(source.startswith("data:image/jpeg") for source in sources)
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    pixels = read_image(tmp_path / "a.png").astype(int)
    assert (np.abs(pixels - (0x22, 0x74, 0xC5)).sum(-1) < 30).sum() > 100  # the PCK curve
    assert (np.abs(pixels - 16).max(-1) < 4).mean() > 0.02  # the frames' dark background

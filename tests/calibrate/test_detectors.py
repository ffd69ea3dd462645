from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from scipy.special import softmax
from sklearn.neighbors import KernelDensity
from sklearn.svm import LinearSVC
from torch import nn

import demur
from demur.format.guard_file import with_threshold
from demur_calibrate.classifier.dropout import PASSES
from demur_calibrate.classifier.lowered import lower
from demur_calibrate.classifier.tensors import to_unit
from demur_calibrate.detectors import feinman
from demur_calibrate.detectors.dead_frames import DeadFrameRule
from demur_calibrate.detectors.density import Density, likeliest_bandwidth
from demur_calibrate.detectors.examples import Examples, Training
from demur_calibrate.detectors.gorbett import fit_svm
from demur_calibrate.detectors.table import DETECTORS
from demur_calibrate.tensor_names import DEPTHS, FRAME, PENULTIMATE, UNCERTAINTY
from demur_export import export
from tests.helpers import run_plainly, scores
from tests.workstation import SEED, DigitNet, behind_a_body, loaded, lowered


def invented(classes=4, count=400, errors=("misclassified", "corrupted", "adversarial")):
    """Activations around class centres. Errors lie to one side; some channels are dead or twins."""
    rng = np.random.default_rng(0)
    outcome = np.array(["good"] * count + [*errors] * 60)
    label, shift = rng.integers(classes, size=len(outcome)), (outcome != "good")[:, None]
    hidden = rng.normal(size=(classes, 24))[label] + rng.normal(size=(len(label), 24)) + shift
    hidden[:, :4], hidden[:, 4] = 0, hidden[:, 5]
    features = {
        "logits": np.eye(classes)[label] * (9 - 3 * shift) + rng.normal(size=(len(label), classes)),
        PENULTIMATE: hidden,
        DEPTHS: np.hstack([rng.normal(size=(len(label), 6)) + shift, np.full((len(label), 3), 7)]),
        UNCERTAINTY: rng.random((len(label), 1)) + shift,
    }
    features = {name: values.astype(np.float32) for name, values in features.items()}
    member = np.where(np.isin(outcome, ("good", "misclassified")), "clean", outcome)
    examples = Examples(features, outcome, member, label, rows := np.arange(len(label)), rows % 4)
    return Training(examples, {name: v.shape[1] for name, v in features.items()}, [6, 3])


def accepting_all(fitted):
    return onnx.load_from_string(with_threshold(fitted.model.SerializeToString(), 1e30))


@pytest.mark.parametrize("classes", [2, 1000])
@pytest.mark.parametrize("name", DETECTORS)
def test_dead_channels_and_empty_classes_give_finite_ordered_scores(name, classes):
    training = invented(classes)
    score = run_plainly(DETECTORS[name].fit(training).model, training.examples.features)["score"]
    is_error = training.examples.is_error
    assert np.isfinite(score).all()
    assert np.median(score[is_error]) > np.quantile(score[~is_error], 0.8)


@pytest.mark.parametrize("name", DETECTORS)
def test_a_value_that_is_not_finite_anywhere_rejects(name):
    training = invented()
    frames = np.tile(np.float32([900, 50, 50, 50, 1e4]), (len(training.examples), 1))
    training.examples.features[FRAME] = frames
    rule = DeadFrameRule.sparing(frames, 0.05)
    training = replace(training, widths=training.widths | {FRAME: 5}, dead_rule=rule)
    model = accepting_all(DETECTORS[name].fit(training))
    row = {key: values[:1] for key, values in training.examples.features.items()}
    assert not run_plainly(model, row)["reject"][0]
    for key in {value.name for value in model.graph.input}:
        width = row[key].shape[1]
        for bad in (np.nan, np.inf, -np.inf):
            rows = {other: values.repeat(width, 0) for other, values in row.items()}
            np.fill_diagonal(rows[key], bad)
            assert run_plainly(model, rows)["reject"].all(), (key, bad)


@pytest.mark.parametrize("name", DETECTORS)
def test_no_node_has_an_output_that_nothing_reads(name):
    """Old ONNX Runtimes miscompute such graphs; see `Builder.top`."""
    graph = DETECTORS[name].fit(invented()).model.graph
    made = {tensor for node in graph.node for tensor in node.output}
    read = {tensor for node in graph.node for tensor in node.input}
    assert made - read <= {output.name for output in graph.output}


@pytest.mark.parametrize("name", DETECTORS)
def test_no_constant_grows_with_the_square_of_the_classes(name):
    def largest(classes):
        """With ten known classes, so that `bank` has a second opinion and absent classes."""
        training = invented(10)
        features = training.examples.features
        features["logits"] = np.pad(features["logits"], [(0, 0), (0, classes - 10)])
        fitted = DETECTORS[name].fit(
            replace(training, widths=training.widths | {"logits": classes})
        )
        assert bool(fitted.opinion) == (name == "bank")
        return max(len(tensor.raw_data) for tensor in fitted.model.graph.initializer)

    assert largest(3000) <= 2 * largest(1500)


def test_msp_is_the_top_probability_and_does_not_saturate():
    logits = np.float32([[1, 2, 0, 0], [40, 0, 0, 0], [41, 0, 0, 0], [3, 3, 3, 3]])
    found = run_plainly(DETECTORS["msp"].fit(invented()).model, {"logits": logits})
    assert found["confidence"] == pytest.approx(softmax(logits, 1).max(1), abs=1e-6)
    assert found["score"][1:3] == pytest.approx(np.log(3) - np.array([40, 41]))
    assert found["score"][3] == pytest.approx(np.log(3))


@pytest.mark.parametrize("feature_set", ["softmax", "hidden", "combined"])
def test_gorbett_is_scikit_learns_svm(feature_set):
    training = invented()
    features = training.examples.features
    parts = {
        "hidden": features[PENULTIMATE],
        "softmax": -np.sort(-softmax(features["logits"], 1)),
    }
    x = parts.get(feature_set, np.hstack(list(parts.values())))
    svm = LinearSVC(class_weight="balanced", tol=1e-6).fit(x, training.examples.is_error)
    fitted = fit_svm(training, feature_set)
    found = run_plainly(fitted.model, features)["score"]
    assert found == pytest.approx(svm.decision_function(x), abs=0.01)


def test_the_exported_density_is_scikit_learns(quick, network, files, digits, tmp_path):
    made = quick(network, detector="feinman", reference=files / "train.npz", bandwidth=2.5)
    model = onnx.load(export(made, tmp_path / "g.onnx"))
    [both] = [n.output[0] for n in model.graph.node if n.input[1:] == [UNCERTAINTY]]
    model.graph.output.append(onnx.ValueInfoProto(name=both))
    images = digits["fresh"][0][:40]
    found = run_plainly(model, images)
    points, queries = (
        network.penultimate(to_unit(x)).numpy() for x in (digits["train"][0], images)
    )
    expected = [
        KernelDensity(bandwidth=2.5, leaf_size=10**4)
        .fit(points[digits["train"][1] == label])
        .score_samples([query])[0]
        for query, label in zip(queries, found["label"], strict=True)
    ]
    normaliser = 32 / 2 * np.log(2 * np.pi * 2.5**2)
    assert found[both][:, 0] - normaliser == pytest.approx(expected, abs=0.01)
    guard = demur.load(tmp_path / "g.onnx")
    assert (scores(guard, images) == scores(guard, images)).all()


def test_a_query_1000_bandwidths_away_is_finite_and_ordered():
    training = invented()
    examples = training.examples
    density = Density.of(examples.features[PENULTIMATE], examples.label, 4, 0.5, 1000)
    rows = {name: values[:1].repeat(4, 0) for name, values in examples.features.items()}
    rows[PENULTIMATE][:, 0] = 0.5 * np.array([0, 10, 1000, 1001])
    found = feinman.signals(density, training.widths, rows)[:, 0]
    assert found[1:] - found[0] == pytest.approx(-(np.array([10, 1000, 1001]) ** 2) / 2, rel=1e-5)


def test_the_bandwidth_is_near_scikit_learns_likeliest():
    points = np.random.default_rng(0).normal(size=(600, 3))
    found = likeliest_bandwidth(points, np.zeros(600, int), np.arange(600), 1000)
    fresh = np.random.default_rng(1).normal(size=(2000, 3))
    widths = np.geomspace(0.1, 2, 25)
    likelihoods = [KernelDensity(bandwidth=width).fit(points).score(fresh) for width in widths]
    assert found == pytest.approx(widths[np.argmax(likelihoods)], rel=0.2)


def test_the_exported_variance_is_that_of_stochastic_passes_in_torch(network, digits):
    images = digits["fresh"][0][:60]
    classifier = loaded(network, images[0])
    graphs = [lower(classifier, (), True, seed).model for seed in range(8)]
    found = np.mean([run_plainly(graph, images)[UNCERTAINTY][:, 0] for graph in graphs], 0)
    noisy = DigitNet().train().requires_grad_(False)
    noisy.load_state_dict(network.state_dict())
    torch.manual_seed(SEED)
    passes = torch.stack([noisy(to_unit(images)).softmax(1) for _ in range(40 * PASSES)])
    expected = passes.var(0).mean(1).numpy()
    assert found.mean() == pytest.approx(expected.mean(), rel=0.15)
    assert np.corrcoef(found, expected)[0, 1] > 0.97
    assert sum(node.op_type == "Conv" for node in graphs[0].graph.node) == 2


def test_a_network_without_dropout_is_told(quick):
    assert any("has no dropout" in note for note in quick(detector="feinman").notes)


def test_a_dropout_rate_of_zero_is_no_dropout(digits):
    layers = [nn.Flatten(), nn.Linear(784, 8), nn.ReLU(), nn.Dropout(0), nn.Linear(8, 3)]
    assert not lowered(nn.Sequential(*layers), digits["data"][0][0]).own_dropout


def test_degraded_reject_rejects_more_degraded_images(quick, files):
    keep, reject = (
        quick(data=files / "data.npz", degraded=way).figures["degraded_rejected"]
        for way in ("keep", "reject")
    )
    assert reject["value"] > 1.5 * keep["value"]


def test_users_own_ood_images_and_errors_are_learnt(quick, digits, tmp_path):
    images, labels = digits["fresh"]
    np.savez(tmp_path / "ood.npz", images=255 - images[:150])
    np.savez(
        tmp_path / "tilted.npz", images=np.rot90(images[150:450], 1, (1, 2)), labels=labels[150:450]
    )
    kinds = quick(
        ood=tmp_path / "ood.npz",
        errors={"corrupted": tmp_path / "tilted.npz"},
        skip=["corrupted", "ood", "adversarial"],
    ).figures["kinds"]
    assert set(kinds) == {"misclassified", "ood", "corrupted"}
    assert kinds["ood"]["auroc"]["value"] > 0.99
    assert kinds["corrupted"]["auroc"]["value"] > kinds["corrupted"]["msp"]["auroc"]


@pytest.mark.parametrize("kind", ["If", "Loop"])
def test_dropout_passes_go_through_a_body(files, digits, tmp_path, kind):
    images = digits["fresh"][0][:20]
    models = files / "net.onnx", behind_a_body(files / "net.onnx", tmp_path / "m.onnx", kind)
    plain, nested = (
        run_plainly(lowered(model, images[0], dropout_passes=True).model, images)[UNCERTAINTY]
        for model in models
    )
    assert plain.all() and nested == pytest.approx(plain, abs=1e-6)

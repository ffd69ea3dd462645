"""What a user's own labels buy, where the camera is unlike the training set's."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.support.cache import Arrays
from benchmarks.support.cameras import NAMES, Camera
from benchmarks.support.peers import peer_scores
from benchmarks.support.pipelines import PIPELINES, changed_copies
from benchmarks.support.run import Run, parser
from benchmarks.support.scoring import COMPARED_AT, run_whole
from demur.format.card import KINDS
from demur_calibrate.figures.metrics import softmax_doubt
from demur_calibrate.tensor_names import PENULTIMATE

NO_ATTACKER = {"skip": ["adversarial"]}
TABLES = ("mistakes", "strangers", "refit", "absent")


def outputs(guard: Path, images: Arrays) -> Arrays:
    found = run_whole(guard, {"set": images})["set"]
    found["softmax"] = softmax_doubt(found["logits"], found["label"])
    return found | {"wrong": found["label"] != images["labels"]}


def over(errors: np.ndarray, right: np.ndarray) -> float:
    """The share of these scores that is rejected where 5% of the right answers are."""
    return float(np.mean(errors > np.quantile(right, 1 - COMPARED_AT))) if len(errors) else 0.0


def caught(scores: np.ndarray, wrong: np.ndarray) -> float:
    return over(scores[wrong], scores[~wrong])


def percent(shares: ArrayLike) -> str:
    return f"{np.mean(np.asarray(shares)):.1%}"


def probe_logs(pool: Arrays, labels: np.ndarray, test: Arrays) -> np.ndarray:
    """What a user could write: logistic regression on the penultimate layer.

    These are its log-probabilities on the test. It learns the classes with two labels or more.
    """
    rows = np.bincount(labels)[labels] >= 2
    hidden, labels = pool[PENULTIMATE][rows], labels[rows]
    folds = int(np.clip(np.unique(labels, return_counts=True)[1].min(), 2, 4))
    search = LogisticRegressionCV(
        Cs=np.geomspace(1e-3, 10, 9),
        l1_ratios=(0,),
        cv=folds,
        scoring="neg_log_loss",
        max_iter=500,
        use_legacy_attributes=False,
    )
    probe = make_pipeline(StandardScaler(), search).fit(hidden, labels)
    logs = np.full(test["logits"].shape, -1e4)
    logs[:, probe.classes_] = np.log(probe.predict_proba(test[PENULTIMATE].astype(float)) + 1e-300)
    return logs


def probe_doubt(pool: Arrays, labels: np.ndarray, test: Arrays) -> np.ndarray:
    """Its doubt of the classifier's answer. Those of a class that it lacks are left to softmax."""
    logs = probe_logs(pool, labels, test)
    is_learnt = np.isin(test["label"], np.flatnonzero(np.bincount(labels) >= 2))
    return np.where(is_learnt, softmax_doubt(logs, test["label"]), test["softmax"])


def best_peer(pool: Arrays, labels: np.ndarray, test: Arrays) -> str:
    """Some peers read the last layer, which the penultimate one and the logits give exactly."""
    hidden = np.c_[pool[PENULTIMATE], np.ones(len(labels))]
    solved = torch.from_numpy(np.linalg.lstsq(hidden, pool["logits"])[0]).float()
    head = torch.nn.Linear(len(solved) - 1, solved.shape[1])
    head.load_state_dict({"weight": solved[:-1].T, "bias": solved[-1]})
    peers = peer_scores(head, pool, labels, {"test": test})
    share, name = max((caught(peers[name]["test"], test["wrong"]), name) for name in peers)
    return f"{share:.1%} ({name})"


def mistakes(run: Run, camera: Camera, seeds: range) -> None:
    guards = [camera.guard(run.cache, seed) for seed in seeds]
    tests = [outputs(guard, camera.test) for guard in guards]
    test, pool, labels = tests[0], outputs(guards[0], camera.data), camera.data["labels"]
    wrong = test["wrong"]
    row = [camera.title, f"{len(labels):,}", f"{wrong.sum():,} of {len(wrong):,}"]
    row += [percent([caught(test["softmax"], wrong)]), best_peer(pool, labels, test)]
    row.append(percent([caught(probe_doubt(pool, labels, test), wrong)]))
    row.append(percent([caught(one["score"], wrong) for one in tests]))
    header = ["Softmax", "Best of pytorch-ood", "scikit-learn probe", "demur"]
    run.report("own-camera", ["Camera", "Labels", "Mistakes", *header], [row])

    def rejected(column: str, changed: list[Arrays]) -> str:
        pairs = zip(changed, tests, strict=True)
        return percent(
            [over(new[column][~new["wrong"]], old[column][~wrong]) for new, old in pairs]
        )

    copies = [changed_copies(camera.test, name) for name in PIPELINES]
    found = [[outputs(guard, copy) for guard in guards] for copy in copies]
    rows = [
        [camera.title, name, *(rejected(column, changed) for changed in found)]
        for name, column in (("demur", "score"), ("Softmax", "softmax"))
    ]
    run.report("own-camera-changes", ["Camera", "", *PIPELINES], rows, keys=2)


def strangers(run: Run, camera: Camera, seeds: range) -> None:
    if camera.unknown is None or camera.unknown_test is None:
        return
    rows, sets = [], (camera.test, camera.unknown_test)
    none: dict[str, Arrays] = {}
    given = {"ood": {"images": camera.unknown["images"]}}
    ways = (
        ("Softmax", "softmax", none),
        ("demur", "score", none),
        ("demur, `--ood`", "score", given),
    )
    for name, column, options in ways:
        guards = [camera.guard(run.cache, seed, **options) for seed in seeds]
        pairs = [[outputs(guard, images) for images in sets] for guard in guards]
        row = [name, percent([caught(test[column], test["wrong"]) for test, _ in pairs])]
        row.append(percent([over(new[column], t[column][~t["wrong"]]) for t, new in pairs]))
        for side in (1, 0):
            reasons = np.concatenate([pair[side]["reason"][pair[side]["reject"]] for pair in pairs])
            row.append(percent(reasons == KINDS.index("ood")) if column == "score" else "-")
        rows.append(row)
    header = ["", "Mistakes caught", "Unknown defects caught", "Of those rejected, called `ood`"]
    run.report("strangers", [*header, "Of other rejected crops, called `ood`"], rows)


def refit(run: Run, camera: Camera, seeds: range) -> None:
    own = outputs(camera.guard(run.cache, 0), camera.test)
    guards = [camera.guard(run.cache, seed, refit=True, **NO_ATTACKER) for seed in seeds]
    tests = [outputs(guard, camera.test) for guard in guards]
    row = [camera.title, percent(~own["wrong"]), percent([(~t["wrong"]).mean() for t in tests])]
    row.append(", ".join(percent(test["reject"][~test["wrong"]]) for test in tests))
    header = ["Camera", "Accuracy", "With `--refit`", "Right answers rejected, by seed"]
    run.report("refit", header, [row])


def absent(run: Run, camera: Camera, seeds: range) -> None:
    """Each seed leaves two other classes out of DATA."""
    shares = []
    for seed in seeds:
        left_out = [3 * seed, 3 * seed + 1]
        guard = camera.given(~np.isin(camera.data["labels"], left_out)).guard(run.cache, seed)
        test, unseen = outputs(guard, camera.test), np.isin(camera.test["labels"], left_out)
        right, seen = ~test["wrong"], test["wrong"] & ~unseen
        shares.append(
            [
                over(test[column][rows], test[column][right & ~unseen])
                for rows in (right & unseen, seen)
                for column in ("score", "softmax")
            ]
        )
    header = ["Their right answers rejected", "By softmax", "Other classes' mistakes caught"]
    row = [camera.title, *map(percent, zip(*shares, strict=True))]
    run.report("absent", ["Camera", *header, "By softmax too"], [row])


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--cameras", nargs="+", choices=NAMES, default=NAMES)
    options.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    arguments = options.parse_args(argv)
    run = Run.of(__name__, arguments)
    for table in (mistakes, strangers, refit, absent):
        for name in arguments.cameras if table.__name__ in arguments.tables else ():
            if table is not absent or name == "blur" or run.tiny:
                table(run, Camera.named(name, run), range(run.size(3, 1)))


if __name__ == "__main__":
    main()

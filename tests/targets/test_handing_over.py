"""Abstention, deferral, further actions and top-k, from a config or from scores to the tables."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score

import hbounds as hb
from hbounds.cli import main
from hbounds.pipeline.planning.planner import make_plan
from hbounds.reporting.page.html import write_report
from tests.models import normal
from tests.sweeps import LEAN, ROOT, sweep, write_config

TRIAGE = pd.read_csv(ROOT / "examples/triage.csv")[:500]
MIX = {"source": "gaussian_mixture", "separation": 2, "size": 400, "eval_size": 200}
OWN = """
import torch
def abstaining(scores, labels):
    head = torch.nn.functional.cross_entropy(scores[:, :-1], labels, reduction="none")
    return head + 0 * scores[:, -1]
def net(features, classes):
    return torch.nn.Linear(features, classes)
"""


def deferring(**entry):
    return {"path": "a.csv", "target": {"defer": {"expert": "specialist", "cost": 0.1} | entry}}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("handing")
    TRIAGE.to_csv(folder / "a.csv", index=False)
    (folder / "k.csv").write_text("true,2,ask,0,1\n0,1,.2,0,1\n1,1,.2,1,0\n2,0,.2,1,1\n")
    datasets = {
        "careful": MIX | {"target": {"abstain": [0.2, 0.4]}},
        "file": MIX | {"target": {"costs": "k.csv"}},
        "helped": deferring(expert=["specialist", "generalist"], cost=[0.1, 0.3]),
        "short": MIX | {"classes": 5, "separation": 1, "target": {"top_k": 2}},
    }
    changes = {"losses": ["logistic"], "gamma": [0, 0.05], "training": {"steps": 300}}
    evaluation = LEAN | {"best_in_class": True, "starts": 2, "frontier": [0.1]}
    plan, tables = sweep(folder, datasets=datasets, evaluation=evaluation, **changes)
    return plan, tables, tables.cells.query("gamma == 0").set_index("dataset")


def scored(plan, cell):
    data = hb.load_data(plan.root, cell.cell_id)
    return hb.load_model(plan.root, cell.cell_id)(data.test_x).detach(), data.test_p


def test_abstention_is_judged_against_chows_rule(swept):
    plan, _, cells = swept
    for cost in (0.2, 0.4):
        scores, p = scored(plan, cell := cells.loc[f"careful:cost={cost}"])
        costs = torch.column_stack([1 - p, torch.full([len(p)], cost, dtype=p.dtype)])
        paid, kept = costs[range(len(p)), scores.argmax(1)], scores.argmax(1) < 3
        chow = (1 - p.amax(1)).clamp(max=cost).mean()
        assert cell.target_risk_hi == pytest.approx(paid.mean())
        assert cell.target_regret_hi == pytest.approx(paid.mean() - chow)
        assert cell.target_regret_hi < 0.03 and 0.05 < cell.abstention_rate < 0.8
        assert cell.abstention_rate == pytest.approx(1 - kept.double().mean())
        assert cell.kept_error == pytest.approx(paid[kept].mean())
        assert (cell.majority_error, cell.handover_cost) == pytest.approx((cost, cost))


def test_a_cost_files_further_column_is_an_action(swept):
    plan, _, cells = swept
    names = ["target_risk_hi", "abstention_rate", "surrogate_regret_hi", "target_best_in_class_hi"]
    assert [*cells.loc["file", names]] == pytest.approx([*cells.loc["careful:cost=0.2", names]])
    rows = 3 * normal(200, 2).numpy()
    assert set(hb.load_predictor(plan.root, cells.cell_id["file"])(rows)) == {"0", "1", "2", "ask"}


def test_deferral_costs_the_fee_or_an_error_and_no_expert_is_a_feature(swept):
    plan, _, cells = swept
    scores, _ = scored(plan, cell := cells.loc["helped"])
    x = hb.load_data(plan.root, cell.cell_id).test_x
    assert x.shape[1] == 2 and scores.shape[1] == 5
    encoding = plan.store.data(plan.config.cells[cell.cell_id].data_id).values()["encoding"]
    raw = pd.DataFrame((x.numpy() * encoding["width"] + encoding["offset"]).round(3))
    rows = raw.set_axis(["a", "b"], axis=1).merge(TRIAGE)
    said, fees = (
        hb.load_predictor(plan.root, cell.cell_id)(rows),
        {"specialist": 0.1, "generalist": 0.3},
    )
    paid = [
        min(1, fees[action] + (row[action] != row.label)) if action in fees else action != row.label
        for action, (_, row) in zip(said, rows.iterrows(), strict=True)
    ]
    assert cell.target_risk_hi == pytest.approx(np.mean(paid))
    assert cell.abstention_rate == pytest.approx(np.isin(said, [*fees]).mean()) != 0
    always = (np.minimum(1, fee + (rows[e] != rows.label)).mean() for e, fee in fees.items())
    assert cell.majority_error == pytest.approx(min(always))
    assert cell.population_target_risk_lo < cell.target_risk_hi < cell.population_target_risk_hi


def test_top_k_has_its_error_its_constant_and_a_searched_best_member(swept):
    plan, _, cells = swept
    scores, p = scored(plan, cell := cells.loc["short"])
    pairs = np.tile(np.arange(5), len(p)), scores.repeat_interleave(5, 0)
    accuracy = top_k_accuracy_score(*pairs, k=2, sample_weight=p.flatten())
    assert cell.target_risk_hi == pytest.approx(1 - accuracy)
    assert cell.majority_error == pytest.approx(1 - p.mean(0).topk(2).values.sum())
    assert cell.target_best_in_class_lo == pytest.approx(1 - p.topk(2).values.sum(1).mean())
    assert cell.target_gap_hi < 0.005 and cell.lemma_attained
    assert hb.load_predictor(plan.root, cell.cell_id)([[0.0, 3.0]]).shape == (1, 2)


def test_the_bounds_hold_the_rest_is_skipped_and_the_report_follows(swept):
    plan, tables, cells = swept
    proved = tables.bounds.query("gamma == 0 and verdict != 'not_applicable'")
    assert set(proved.verdict) == {"holds"}
    for theorem in ("Comp-sum bound", "Distribution bound", "Set bound"):
        assert set(proved.dataset[proved.theorem == theorem]) == set(cells.index)
    assert (tables.frontier.target_risk_found <= tables.frontier.target_risk_bound).all()
    attacked = tables.cells.query("gamma > 0")
    assert set(attacked.status) == {"skipped"} and attacked.reason.str.contains("adversary").all()
    ranking = tables.ranking.set_index("dataset")
    assert set(ranking.standing) == {"best"}
    pd.testing.assert_series_equal(ranking.kept_error, cells.kept_error[ranking.index])
    write_report(plan)
    drawn = pd.read_csv(plan.root / "figures/handover-careful.csv")
    assert list(drawn.handover_cost) == [0.2, 0.4] and drawn.abstention_rate.is_monotonic_decreasing
    assert "Error on the rest" in (plan.root / "tables/paper/handed_over.md").read_text()


def test_the_top_one_gives_the_plain_targets_tables(tmp_path):
    found = []
    for target in ({}, {"target": {"top_k": 1}}):
        (folder := tmp_path / str(len(target))).mkdir()
        found.append(sweep(folder, datasets={"mix": MIX | target}, gamma=[0, 0.05])[1])
    for name in found[0]:
        pd.testing.assert_frame_equal(found[0][name], found[1][name])


def test_your_loss_and_network_get_every_score_and_only_true_labels(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    datasets, own = {"a": MIX | {"target": {"abstain": 0.3}}}, ["own.py:abstaining"]
    hypotheses = {"net": {"kind": "module", "factory": "own.py:net"}}
    plan, tables = sweep(tmp_path, datasets=datasets, losses=own, hypotheses=hypotheses)
    scores, p = scored(plan, cell := tables.cells.iloc[0])
    assert scores.shape[1] == 4
    risk = torch.nn.functional.cross_entropy(scores[:, :3], p)
    assert cell.surrogate_risk_hi == pytest.approx(risk)


def test_identical_rows_share_their_experts_chance(tmp_path):
    x, labels, expert = torch.zeros(4, 1), [0, 0, 1, 1], np.array([0, 0, 1, 0])
    network = torch.nn.Linear(1, 3)
    network.bias.data = torch.tensor([0.0, 0, 1])
    found = hb.evaluate(network, x, labels, target={"defer": {"expert": expert, "cost": 0.2}})
    assert found["target_risk_hi"] == pytest.approx(0.75 * 0.2 + 0.25)
    assert found["target_regret_hi"] == pytest.approx(0) and found["abstention_rate"] == 1
    assert found["standard_error"] == pytest.approx(np.std([0.2, 0.2, 0.2, 1], ddof=1) / 2)


@pytest.mark.parametrize("experts", [1, 2])
def test_an_audits_regrets_are_those_of_brute_force_over_actions(experts):
    rng, fees = np.random.default_rng(experts), [0.1, 0.35][:experts]
    p, answers = rng.dirichlet(np.ones(3), 60), rng.integers(3, size=(60, experts))
    scores = rng.normal(size=(60, 3 + experts))
    wrong = np.arange(3)[:, None] != answers[:, None]
    costs = np.hstack([1 - p, np.einsum("ny,nye->ne", p, np.minimum(1, fees + wrong))])
    found = hb.audit(scores, p, "logistic", target={"defer": {"expert": answers, "cost": [fees]}})
    regret = costs[range(60), scores.argmax(1)] - costs.min(1)
    assert found["target_regret_hi"] == pytest.approx(regret.mean())
    gain = 1 - costs
    divergence = gain * (np.log(gain / gain.sum(1, keepdims=True)) - scores)
    divergence += gain * np.log(np.exp(scores).sum(1, keepdims=True))
    assert found["surrogate_regret_hi"] == pytest.approx(divergence.sum(1).mean())
    assert [row["verdict"] for row in found["bounds"]].count("holds") == 3


@pytest.mark.parametrize("expert", ["doctor", "doctor.csv"])
def test_the_command_takes_an_expert_as_a_column_or_a_file(tmp_path, monkeypatch, capsys, expert):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.csv").write_text("cat,dog,defer\n2,0,1\n0,1,3\n0,1,3\n1,0,0\n")
    (tmp_path / "doctor.csv").write_text("doctor\ndog\ndog\ndog\ncat\n")
    labels = pd.DataFrame(
        {"doctor": ["dog", "dog", "dog", "cat"], "y": ["cat", "dog", "cat", "dog"]}
    )
    labels[["y"] if "." in expert else ["doctor", "y"]].to_csv("l.csv", index=False)
    words = ["audit", "--scores", "s.csv", "--labels", "l.csv", "--loss", "mae", "--target"]
    words.append(f"{{defer: {{expert: {expert}, cost: 0.1}}}}")
    assert main([*words, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [found[key] for key in ("target_risk", "abstention_rate", "kept_error")] == (
        pytest.approx([2.1 / 4, 0.5, 0.5])
    )
    assert main(words) == 0 and "handed over: 50.00%" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("answer", "entry", "message"),
    [
        ("", deferring(), "line 9 has no answer in 'specialist'"),
        ("lwo", deferring(), "line 9 has the answer 'lwo'.*high, low, medium"),
        ("low", deferring(expert="nurse"), "target.defer.expert: unknown column 'nurse'"),
        ("low", deferring(expert="label"), "'label' holds the labels"),
        ("low", deferring(cost=1.5), "cost: 1.5 is out of range"),
        ("low", deferring(expert=[2, 3], cost=[0, 0.1, 0.2]), "one cost for each of"),
        ("low", deferring(fee=1), "unknown key 'fee'"),
        ("low", MIX | {"target": {"defer": {"expert": 0}}}, "no expert's answers"),
        ("low", MIX | {"target": {"top_k": 3}}, "top 3 of 3 classes never err"),
        ("low", MIX | {"target": {"abstain": -1}}, "out of range"),
        ("low", MIX | {"target": "abstain"}, "{abstain: COST}"),
    ],
)
def test_bad_input_is_refused_before_training(tmp_path, answer, entry, message):
    TRIAGE.assign(specialist=TRIAGE.specialist.mask(TRIAGE.index == 7, answer)).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(hb.InputError, match=message):
        make_plan(write_config(tmp_path, datasets={"a": entry}))


def test_an_answer_may_be_spelt_as_another_number_or_renamed(tmp_path):
    rows = "".join(
        f"{i % 7},{('1.0', '00', 'one')[i % 3]},{('one', 0)[i % 2]}\n" for i in range(60)
    )
    (tmp_path / "a.csv").write_text("x,specialist,label\n" + rows)
    entry = deferring(cost=0) | {"rename": {"one": 1}, "test_path": "a.csv"}
    cells = sweep(tmp_path, datasets={"a": entry}, losses=["logistic"])[1].cells
    assert cells.status[0] == "ok" and cells.target_best_in_class_hi[0] <= 0.5


def test_a_hinge_with_too_large_a_k_is_refused(tmp_path):
    with pytest.raises(hb.InputError, match="top_k_hinge:k=3: k must be below the 3 classes"):
        make_plan(write_config(tmp_path, losses=["top_k_hinge:k=3"]))

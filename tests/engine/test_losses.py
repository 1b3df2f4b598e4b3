import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn import metrics

from aranya import losses
from aranya.losses import Leaves, Loss
from aranya.losses.log_link import MeanOnLogLink, QuantileOnLogLink
from aranya.losses.ranking import LambdaRank
from aranya.losses.survival import Cox
from aranya.model import links

ROWS = 1031  # past one block of the kernels, and no multiple of a vector
LOSSES = [
    losses.SquaredError(),
    losses.AbsoluteError(),
    losses.Huber(delta=0.7),
    losses.Quantile((0.2,)),
    losses.Poisson(),
    losses.Gamma(),
    losses.Tweedie(1.3),
    losses.LogLoss(),
    losses.ExponentialLoss(),
    losses.SoftmaxLoss(4),
]


def sample(loss):
    rng = np.random.default_rng(0)
    if loss.link in ("logistic", "double_logistic", "softmax"):
        y = rng.integers(0, max(2, loss.n_outputs), ROWS).astype(float)
    else:
        y = rng.gamma(2, size=ROWS)
    return y, rng.normal(size=(loss.n_outputs, ROWS)).squeeze(), rng.uniform(0.1, 3, ROWS)


def slope(function, raw, output):
    step = np.zeros_like(raw)
    np.atleast_2d(step)[output] = 1e-6
    return (function(raw + step) - function(raw - step)) / 2e-6


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_derivatives_match_finite_differences(loss):
    y, raw, _ = sample(loss)
    for output in range(loss.n_outputs):
        gradient = np.atleast_2d(loss.gradient(y, raw))[output]
        np.testing.assert_allclose(gradient, slope(lambda at: loss.value(y, at), raw, output), rtol=1e-5, atol=1e-7)
        if loss.has_hessian:
            expected = np.atleast_2d(slope(lambda at: loss.gradient(y, at), raw, output))[output]
            np.testing.assert_allclose(np.atleast_2d(loss.hessian(y, raw))[output], expected, rtol=1e-5, atol=1e-7)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("loss", [losses.SquaredError(), losses.LogLoss(), losses.SoftmaxLoss(4)], ids=repr)
@pytest.mark.parametrize("scale", [1, 500])
@pytest.mark.parametrize("weighted", [False, True])
def test_fused_kernels_match_their_definitions(loss, scale, weighted):
    y, raw, weight = sample(loss)
    arguments = (y, raw * scale, weight if weighted else None)
    fused, plain = np.zeros((2, 2, *raw.shape))
    total = loss.derivatives(*arguments, fused[0], fused[1] if loss.has_hessian else None, 2)
    assert total == pytest.approx(
        Loss.derivatives(loss, *arguments, plain[0], plain[1] if loss.has_hessian else None, 1)
    )
    np.testing.assert_allclose(fused, plain, atol=1e-14)


@pytest.mark.parametrize(
    "loss",
    [
        losses.AbsoluteError(),
        losses.Huber(delta=0.7),
        losses.Quantile((0.2,)),
        losses.Quantile((0.1, 0.8)),
        losses.Tweedie(1.3),
        MeanOnLogLink(),
        QuantileOnLogLink(losses.Quantile((0.1, 0.8))),
    ],
    ids=repr,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_fused_losses_of_amounts_match_their_definitions_on_the_kink_too(loss, weighted):
    y, raw, weight = sample(loss)
    raw[..., :100] = links.log(y[:100]) if loss.link.endswith("exp") else y[:100]
    arguments = (y, raw, weight if weighted else None)
    fused, plain = np.zeros((2, 2, *raw.shape))
    total = loss.derivatives(*arguments, fused[0], fused[1] if loss.has_hessian else None, 2)
    assert total == pytest.approx(
        Loss.derivatives(loss, *arguments, plain[0], plain[1] if loss.has_hessian else None, 1)
    )
    np.testing.assert_array_equal(fused, plain)


def test_the_fused_cox_loss_matches_its_definition():
    y, raw, _ = sample(losses.Poisson())
    outcomes = np.column_stack([y.round(1), np.arange(ROWS) % 3 > 0])
    loss = Cox(outcomes)
    fused = np.zeros((2, ROWS))
    total = loss.derivatives(outcomes, raw, None, *fused, 2)
    assert total == pytest.approx(loss.value(outcomes, raw).sum())
    np.testing.assert_allclose(fused, [loss.gradient(outcomes, raw), loss.hessian(outcomes, raw)], atol=1e-12)


@pytest.mark.usefixtures("instruction_set")
def test_exp_and_log_are_accurate():
    values = np.random.default_rng(0).uniform(-700, 700, 10_001)
    np.testing.assert_allclose(links.exp(values), np.exp(values), rtol=1e-15)
    np.testing.assert_allclose(links.log(np.exp(values)), values, rtol=1e-15, atol=1e-15)
    assert links.exp(np.zeros(1)) == 1
    assert links.log(np.ones(1)) == 0


@pytest.mark.parametrize("power", [1, 1.3, 2])
def test_tweedie_is_half_the_deviance(power):
    y, raw, _ = sample(losses.Poisson())
    y[:50] *= power == 2
    expected = metrics.mean_tweedie_deviance(y, np.exp(raw), power=power) / 2
    assert losses.Tweedie(power).value(y, raw).mean() == pytest.approx(expected)


@pytest.mark.parametrize("loss", [loss for loss in LOSSES[:-1] if not isinstance(loss, losses.Huber)], ids=repr)
@pytest.mark.parametrize("with_offset", [False, True])
def test_the_baseline_is_the_best_constant(loss, with_offset):
    y, raw, weight = sample(loss)
    offset = raw * with_offset

    def total(constant):
        return loss.value(y, offset + constant) @ weight

    assert total(loss.baseline(y, offset, Leaves.single(ROWS, weight))) <= minimize_scalar(total).fun * (1 + 1e-9)


@pytest.mark.parametrize("scale", [1e-10, 1, 1e20])
def test_line_search_finds_each_leaf_s_best_step(scale):
    y, raw, weight = sample(losses.SquaredError())
    leaves = Leaves(np.arange(ROWS) % 5, 6, weight)
    for loss in (losses.SquaredError(), losses.Quantile((0.3,))):
        found = loss.line_search(y * scale, raw * scale, leaves)
        np.testing.assert_allclose(found, loss.steps(y * scale, raw * scale, leaves), rtol=1e-6)


def naive_lambdas(relevance, scores):
    order = np.argsort(-scores, kind="stable")
    discount = 1 / np.log2(order.argsort() + 2)
    gain = 2**relevance - 1
    gain /= np.sort(gain)[::-1][:30] @ np.sort(discount)[::-1][:30] or 1
    gradient = np.zeros(len(gain))
    hessian = np.zeros(len(gain))
    total = 0
    for high, low in np.argwhere(gain[:, None] > gain):
        if high in order[:30] or low in order[:30]:
            difference = scores[high] - scores[low]
            change = (gain[high] - gain[low]) * abs(discount[high] - discount[low]) / (0.01 + abs(difference))
            wrong = 1 / (1 + np.exp(difference))
            gradient[[high, low]] += [-change * wrong, change * wrong]
            hessian[[high, low]] += change * wrong * (1 - wrong)
            total += 2 * change * wrong
    return np.array([gradient, hessian]) * (np.log2(1 + total) / total if total else 0)


@pytest.mark.usefixtures("instruction_set")
def test_ranking_matches_a_loop_over_pairs():
    rng = np.random.default_rng(0)
    queries = np.arange(6).repeat([1, 2, 7, 45, 16, 9])
    relevance = rng.integers(0, 4, len(queries)) * (queries < 5).astype(float)
    scores = rng.normal(size=len(queries))
    loss = LambdaRank(relevance, queries)
    expected = np.hstack([naive_lambdas(relevance[queries == q], scores[queries == q]) for q in range(6)])
    np.testing.assert_allclose(
        [loss.gradient(relevance, scores), loss.hessian(relevance, scores)], expected, atol=1e-12
    )
    for query in range(2, 5):
        in_query = queries == query
        ndcg = metrics.ndcg_score([2 ** relevance[in_query] - 1], [scores[in_query]], k=10)
        assert loss.value(relevance, scores)[in_query].sum() == pytest.approx(1 - ndcg)

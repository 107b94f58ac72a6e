"""`bym2(area)` against dense matrices and a brute-force likelihood."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conformance.oracle import Binomial, Case, scaled_inverse
from matplotlib.figure import Figure
from scipy import optimize, special

import limen
from limen.cli import main
from limen.terms.spatial.areal import Graph

FORMULA = "cbind(y, 30 - y) ~ x + bym2(area)"


def lattice(*shapes):
    """Disconnected rectangles, in which areas that share a side are neighbours."""
    pairs, n = [], 0
    for rows, columns in shapes:
        cell = n + np.arange(rows * columns).reshape(rows, columns)
        pairs += [*zip(cell[:-1].flat, cell[1:].flat, strict=True)]
        pairs += [*zip(cell[:, :-1].flat, cell[:, 1:].flat, strict=True)]
        n += cell.size
    adjacency = np.zeros((n, n))
    adjacency[tuple(np.transpose(pairs))] = 1
    return adjacency + adjacency.T


def covariance(adjacency, sd, share):
    return sd**2 * ((1 - share) * np.eye(len(adjacency)) + share * scaled_inverse(adjacency))


def study(adjacency, sd=0.8, share=0.7, trials=30):
    rng, n = np.random.default_rng(0), len(adjacency)
    effect = np.linalg.cholesky(covariance(adjacency, sd, share)) @ rng.normal(size=n)
    names, x = [f"{i:04}" for i in range(n)], rng.normal(size=n)
    y = rng.binomial(trials, special.expit(-0.5 + 0.4 * x + effect))
    return pd.DataFrame({"area": names, "x": x, "y": y}), pd.DataFrame(adjacency, names, names)


MAP = lattice((6, 7), (1, 1), (3, 4), (1, 2), (1, 1))
DATA, MATRIX = study(MAP, 1.0, 0.9)
UNSEEN = [6, 16, 35, 42]  # three in the mainland, and an island
SEEN = DATA.drop(UNSEEN)
LISTS = {area: list(MATRIX.index[row > 0]) for area, row in MATRIX.iterrows()}
PAIRS = pd.DataFrame([(a, b) for a in LISTS for b in LISTS[a] or [None] if not b or a < b])


def fit_to(structure, data=SEEN, formula=FORMULA, **options):
    return limen.fit(formula, data, "logit", structure={"area": structure}, **options)


@pytest.fixture(scope="module")
def fit():
    return fit_to(MATRIX)


def test_the_kernel_is_the_scaled_generalised_inverse():
    adjacency = lattice((17, 18), (1, 1), (2, 2))
    graph = Graph(len(adjacency), np.argwhere(np.triu(adjacency)))
    found = graph.entries(*np.indices(adjacency.shape).reshape(2, -1))
    np.testing.assert_allclose(found, scaled_inverse(adjacency).ravel(), atol=1e-9)


@pytest.mark.parametrize("solver", ["dense", "sparse"])
def test_the_estimates_maximise_a_brute_force_likelihood(solver):
    adjacency = lattice(*[(1, 3)] * 14, *[(1, 2)] * 4, (1, 1))
    data, matrix = study(adjacency, 1.2, 0.5, trials=5)
    case = Case("", lambda _, *own: covariance(adjacency, *own), (), "logit", Binomial(5))
    fit = fit_to(matrix, data, FORMULA.replace("30", "5"), solver=solver, vcov="model")
    assert fit.std_errors.all()

    def loglik(parameters):
        return case.loglik(data, parameters, nodes=24)

    assert fit.loglik == pytest.approx(loglik(fit.parameters), abs=0.01)
    gradient = optimize.approx_fprime(fit.parameters, loglik, 1e-6)
    assert (abs(fit.vcov.to_numpy() @ gradient) < 0.03 * fit.std_errors).all()


@pytest.mark.parametrize("extra", ["", " + (1 | batch)"])
def test_the_sparse_prior_is_exact(extra):
    data = SEEN.assign(batch=np.arange(len(SEEN)) % 7)
    data["y"] = np.minimum(data.y + data.batch, 30)
    dense, sparse = (fit_to(MATRIX, data, FORMULA + extra, solver=s) for s in ("dense", "sparse"))
    assert sparse.loglik == pytest.approx(dense.loglik, abs=0.005)
    assert (abs(sparse.parameters - dense.parameters) <= 0.02 * dense.std_errors).all()
    np.testing.assert_allclose(sparse.std_errors, dense.std_errors, rtol=0.02)


def test_sids_matches_importance_sampling(shared_data):
    formula = "cbind(deaths, births - deaths) ~ nonwhite + bym2(area)"
    data = shared_data("sids.csv").rename(columns={"county": "area"})
    fit = fit_to(shared_data("sids_neighbors.csv"), data, formula, vcov="model")
    errors = np.array([0.096127, 0.265098, 0.046127, 0.357027])
    assert (abs(fit.parameters - [-6.648944, 1.355018, 0.250668, 0.40508]) < 0.01 * errors).all()
    np.testing.assert_allclose(fit.std_errors, errors, rtol=0.01)
    assert fit.loglik == pytest.approx(-273.22045, abs=0.005)


def test_the_truth_is_recovered_at_a_thousand_areas():
    data, matrix = study(lattice((25, 40)), 0.7, 0.6)
    fit = fit_to(matrix, data)
    assert fit.converged and fit.std_errors[-1] < 0.12
    assert (abs(fit.parameters - [-0.5, 0.4, 0.7, 0.6]) < 3 * fit.std_errors).all()


def test_areas_without_data_borrow_from_their_neighbours(fit):
    whole, seen = covariance(MAP, *fit.parameters[2:]), SEEN.index
    effects = fit.random_effects.set_index("level").estimate[DATA.area].to_numpy()
    expected = whole[np.ix_(UNSEEN, seen)] @ np.linalg.solve(
        whole[np.ix_(seen, seen)], effects[seen]
    )
    np.testing.assert_allclose(effects[UNSEEN], expected, atol=1e-4)
    assert abs(expected).max() > 0.05
    island = DATA.loc[[42]]
    assert fit.predict(island, "specific") == pytest.approx(fit.predict(island))


def test_regional_averages_and_exceedance_match_importance_sampling(fit):
    fixed = fit.parameters[0] + fit.parameters[1] * DATA.x.to_numpy()
    prior = np.linalg.inv(covariance(MAP, *fit.parameters[2:]))
    trials = 30 * DATA.index.isin(SEEN.index)
    y, mode = DATA.y.to_numpy() * (trials > 0), np.zeros(len(DATA))
    for _ in range(20):
        p = special.expit(fixed + mode)
        precision = prior + np.diag(trials * p * (1 - p))
        mode += np.linalg.solve(precision, y - trials * p - prior @ mode)
    noise = np.random.default_rng(0).normal(size=(len(DATA), 60_000))
    draws = mode[:, None] + np.linalg.cholesky(np.linalg.inv(precision)) @ noise
    eta = fixed[:, None] + draws
    log = y @ eta - trials @ np.logaddexp(0, eta) + (noise**2 - draws * (prior @ draws)).sum(0) / 2
    weight, region = special.softmax(log), np.arange(len(DATA)) // 9
    averages = pd.DataFrame(special.expit(eta)).groupby(region).mean().to_numpy()
    mean = averages @ weight
    given = fit.coefficients, fit.variance_components, 1e-14 * np.eye(4), "logit"
    known = limen.from_estimates(FORMULA, SEEN, *given, structure={"area": MATRIX})
    rows, level = DATA.assign(region=region), float(np.median(mean)) + 0.01
    table = limen.avg_predictions(known, rows, by="region", target="specific", exceedance=level)
    np.testing.assert_allclose(table.estimate, mean, atol=2e-3)
    sd = np.sqrt((averages - mean[:, None]) ** 2 @ weight)
    np.testing.assert_allclose(table.std_error, sd, rtol=0.05)
    np.testing.assert_allclose(table.exceedance, (averages > level) @ weight, atol=0.03)


def test_correlations_are_those_of_the_two_areas(fit):
    whole, others = covariance(MAP, *fit.parameters[2:]), [0, 1, 41, 45]
    table = limen.correlations(fit, DATA[:1], DATA.loc[others]).query("scale == 'liability'")
    total = np.diag(whole) + np.pi**2 / 3
    expected = whole[0, others] / np.sqrt(total[0] * total[others])
    np.testing.assert_allclose(table.estimate, expected, atol=1e-9)
    assert expected[2] < 0 and table.conf_low.iloc[2] < expected[2]
    same = limen.correlogram(fit).query("scale == 'field'")
    assert same.estimate.tolist() == pytest.approx([1.0])


def test_areas_are_compared_by_name(fit):
    with pytest.raises(limen.LimenError, match="Name the groups"):
        limen.avg_comparisons(fit, variables="area", target="specific")
    rows = DATA.loc[[0, 40]].assign(x=0.0)
    found = limen.avg_comparisons(
        fit, newdata=rows, variables={"area": [*rows.area]}, target="specific"
    )
    assert found.estimate.item() == pytest.approx(np.diff(fit.predict(rows, "specific")).item())


def test_it_extends_a_random_intercept_of_the_same_areas_only(fit):
    data = SEEN.assign(other=np.arange(len(SEEN)) // 2)
    same, other = (
        limen.compare(limen.fit(FORMULA.replace("bym2(area)", term), data, "logit"), fit)
        for term in ("(1 | area)", "(1 | other)")
    )
    assert same.p_value.iloc[-1] == pytest.approx(special.chdtrc(1, same.statistic.iloc[-1]) / 2)
    assert other.p_value.isna().all()
    redrawn = fit_to(PAIRS.drop(0), data, f"{FORMULA} + other")
    assert limen.compare(fit, redrawn).p_value.isna().all()


def test_every_form_of_neighbours_gives_the_same_model(fit, tmp_path):
    PAIRS.set_axis(["a", "b"], axis=1).to_csv(tmp_path / "pairs.csv", index=False)
    MATRIX.iloc[::-1].to_csv(tmp_path / "matrix.csv")
    lines = [f"{area} {len(own)}\n{' '.join(own)}\n" for area, own in LISTS.items()]
    (tmp_path / "map.gal").write_text(f"0 {len(LISTS)} map area\n{''.join(lines)}")
    twice = pd.concat([PAIRS, PAIRS.rename(columns={0: 1, 1: 0})])
    for source in (*tmp_path.iterdir(), PAIRS, twice, SimpleNamespace(neighbors=LISTS)):
        np.testing.assert_array_equal(fit_to(source).parameters, fit.parameters)


@pytest.mark.filterwarnings("ignore")
def test_libpysal_graphs_are_read(fit):
    libpysal = pytest.importorskip("libpysal")
    weights = libpysal.weights.W(LISTS)
    for source in (weights, libpysal.graph.Graph.from_W(weights)):
        np.testing.assert_array_equal(fit_to(source).parameters, fit.parameters)


def edited(row, column, value):
    matrix = MATRIX.copy()
    matrix.loc[row, column] = value
    return matrix


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (edited("0003", "0020", 1), "not symmetric: '0003' has the neighbour '0020'"),
        (SimpleNamespace(neighbors={**LISTS, "0001": []}), "'0000' has the neighbour '0001'"),
        (edited("0003", "0020", 0.5), "0.5 in row '0003', column '0020'"),
        (edited("0003", "0020", np.nan), "'nan' in row '0003', column '0020'"),
        (edited("0003", "0003", 1), "'0003' its own neighbour"),
        (MATRIX.rename(columns={"0003": "three"}), "column 'three'"),
        (PAIRS.dropna(), "'0057' is in column 'area' but not in its structure.*island"),
        (PAIRS.assign(weight=1), "has 3 columns"),
        (PAIRS[1:].set_axis(PAIRS.iloc[0], axis=1), "names an area"),
        (0 * MATRIX, "has no neighbours"),
        ("absent.gal", "Cannot read"),
    ],
)
def test_a_bad_structure_is_refused_by_its_entry(source, message):
    with pytest.raises(limen.LimenError, match=message):
        fit_to(source)


def test_neighbours_are_never_independent_clusters(fit):
    for attempt in (
        lambda: fit_to(MATRIX, vcov="robust"),
        lambda: fit_to(MATRIX, cluster="area"),
        lambda: limen.bootstrap(fit, 10, kind="cluster"),
    ):
        with pytest.raises(limen.LimenError, match=r"(?i)cluster"):
            attempt()


def test_the_command_shares_no_area_and_no_folder(fit, tmp_path, capsys):
    folder = tmp_path / "private"
    folder.mkdir()
    SEEN.assign(area="zone" + SEEN.area).to_csv(data := folder / "data.csv", index=False)
    ("zone" + PAIRS).set_axis(["a", "b"], axis=1).to_csv(pairs := folder / "pairs.csv", index=False)
    model, page = tmp_path / "m.limen", tmp_path / "report.html"
    command = ["fit", data, FORMULA, "--link", "logit", "--structure", f"area={pairs}"]
    assert main(list(map(str, [*command, "--save", model, "--report", page]))) == 0
    assert main(list(map(str, [*command, "--save", pairs]))) != 0
    for content in (model.read_bytes(), page.read_bytes()):
        assert b"pairs.csv" in content and b"zone0" not in content and b"private" not in content
    np.testing.assert_allclose(limen.load(model).predict(DATA), fit.predict(DATA))


def test_a_map_colours_each_shape_by_its_own_area(fit):
    geopandas, shapely = pytest.importorskip("geopandas"), pytest.importorskip("shapely")
    rows = DATA.sample(frac=1, random_state=0)
    shapes = [shapely.box(i % 7, i // 7, i % 7 + 1, i // 7 + 1) for i in rows.index]
    areas = geopandas.GeoDataFrame(rows, geometry=shapes)
    table = limen.predictions(fit, rows, target="specific", exceedance=0.4)
    for show, column, level in (
        ("probability", "estimate", None),
        ("exceedance", "exceedance", 0.4),
    ):
        ax = Figure().subplots()
        limen.plot.map(fit, show, areas=areas, exceedance=level, ax=ax)
        scale = ax.figure.axes[-1]._colorbar.mappable
        np.testing.assert_allclose(ax.collections[0].get_facecolor(), scale.to_rgba(table[column]))
    with pytest.raises(limen.LimenError, match="no column 'area'"):
        limen.plot.map(fit, areas=areas.drop(columns="area"))

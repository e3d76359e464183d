"""`check_plugin` passes right plugins and names the fault in wrong ones. The registry survives bad ones."""

import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import nnfactor
import nnfactor_plugins as shipped
from nnfactor.plugin import Divergence, Penalty, Terms, quadratic_form, registry
from nnfactor.testing import check_plugin

ROOT = Path(__file__).parent.parent
CUBE = (lambda x: x * x * x, lambda x: 3.0 * x * x, lambda x: 6.0 * x)
SHIPPED = [
    *(shipped.LeastSquares(), shipped.KL(), shipped.IS(), shipped.ReverseKL(), shipped.ReverseIS()),
    *(shipped.Beta(beta) for beta in (-1, 0, 0.3, 0.5, 1, 1.5, 2, 3)),
    *(shipped.Alpha(alpha) for alpha in (-1, 0, 0.5, 1, 2)),
    *(shipped.ReverseBeta(beta) for beta in (-1, 0, 0.5, 1, 1.5, 2, 3)),
    *(shipped.Bregman(*CUBE), shipped.Bregman(*CUBE, reverse=True)),
    *(shipped.Fisher(), shipped.Fisher(between=0.5), shipped.Frobenius(), shipped.L1()),
    *(shipped.Smooth(), shipped.Smooth(rho=0.5), shipped.Zellner(), shipped.Zellner(g=4)),
    *(shipped.Toeplitz(), shipped.Toeplitz(rho=0.9), shipped.Toeplitz(rho=0.3, nu=1)),
]


@pytest.mark.filterwarnings("ignore:under the raw objective Fisher")
@pytest.mark.parametrize("plugin", SHIPPED, ids=repr)
def test_shipped_plugins_keep_the_contract(plugin):
    # Each precision of each divergence is another compilation.
    both = isinstance(plugin, Penalty | shipped.KL | shipped.IS | shipped.LeastSquares)
    check_plugin(plugin, dtypes=("float64", "float32") if both else ("float64",))


def test_no_shipped_plugin_is_left_out():
    registered = {*shipped.nnfactor_divergences().values(), *shipped.nnfactor_penalties().values()}
    assert registered == {type(plugin) for plugin in SHIPPED}


def altered(base, **changes):
    """`base` with some declarations or functions replaced."""
    static = {name: staticmethod(f) for name, f in changes.items() if name in ("value", "terms")}
    return type("Altered", (base,), changes | static)()


def penalty_of(evaluate, **declarations):
    return altered(Penalty, bind=lambda self, mode: evaluate, **{"norm": "mean"} | declarations)


def overwriting(factor):
    factor *= 1.0
    return quadratic_form(factor, factor)


def uncompilable(x, y):
    return float(np.testing.assert_equal(1, 1) or 0) + x * math.log(max(x, 1e-300) / y) - x + y


class Undecorated(shipped.L1):
    width: int = 3


KL, IS = shipped.KL, shipped.IS
WRONG = {
    "swapped terms": (altered(KL, terms=lambda x, y: (1.0, x / y)), "gradient"),
    "a slightly wrong gradient": (altered(KL, terms=lambda x, y: (1.001 * x / y, 1.0)), "gradient"),
    "a negative term": (altered(KL, terms=lambda x, y: (x / y - 1.0, 0.0)), "numerator must be nonnegative"),
    "a negative value": (altered(KL, value=lambda x, y: y - x * math.log(y)), "finite and nonnegative"),
    "an offset value": (altered(KL, value=lambda x, y: KL.value(x, y) + 1.0), "0 where x = y"),
    "b too high": (altered(IS, degrees=(0, 1)), "bound of `degrees`"),
    "b a little too high": (altered(KL, degrees=(0.05, 1)), "bound of `degrees`"),
    "a too low": (altered(shipped.LeastSquares, degrees=(1, 1.9)), "bound of `degrees`"),
    "reversed degrees": (altered(KL, degrees=(1, 0)), "b <= 1 <= a"),
    "homogeneity": (altered(KL, homogeneity=2), "`homogeneity` is 2"),
    "a varying denominator": (altered(IS, constant_denominator=True), "`constant_denominator`"),
    "zeros that add": (
        altered(KL, terms=lambda x, y: (x / y + 1.0, 2.0), degrees=None),
        "numerator must be 0 at x = 0",
    ),
    "not quadratic": (altered(KL, quadratic=True), "`quadratic`"),
    "no limit at zero": (altered(IS, domain="nonnegative"), "no limit at x = 0"),
    "an error at zero": (altered(KL, value=lambda x, y: x * math.log(x / y) - x + y), "no limit at x = 0"),
    "no negatives": (
        altered(KL, domain="real", value=lambda x, y: (np.sqrt(x) - np.sqrt(y)) ** 2),
        "not finite at x < 0",
    ),
    "an unknown domain": (altered(KL, domain="counts"), "`domain` must be one of"),
    "balance": (altered(KL, balance=lambda self, above, below: (above, 2 * below)), "`balance`"),
    "simplified": (altered(KL, simplified=lambda self: IS()), "`simplified`"),
    "Python that Numba lacks": (altered(KL, value=uncompilable), "Numba cannot compile"),
    "a penalty's gradient": (penalty_of(lambda u: Terms((u * u).sum(), 0.0, u)), "gradient"),
    "a penalty's degrees": (penalty_of(lambda u: quadratic_form(u, u), degrees=(1, 1)), "bound of `degrees`"),
    "smoothing's degrees": (altered(shipped.Smooth, degrees=(1, 2)), "bound of `degrees`"),
    "transposed terms": (penalty_of(lambda u: Terms((u * u).sum() / 2, 0.0, u.T)), "does not broadcast"),
    "a value for each column": (penalty_of(lambda u: Terms(u.sum(axis=0), 0.0, 1.0)), "one finite number"),
    "a write to the factor": (penalty_of(overwriting), "read-only"),
    "ridge on unit rms": (altered(shipped.Frobenius, norm="rms"), "change `norm`"),
    "L1 on unit mean": (altered(shipped.L1, norm="mean"), "change `norm`"),
    "unknown modes": (altered(shipped.L1, modes="rows"), "`modes` must be one of"),
    "no strength": (altered(shipped.L1, default_strength=0.0), "`default_strength`"),
    "no dataclass": (Undecorated(), "@dataclass"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_plugin_fails_for_the_right_reason(fault):
    plugin, reason = WRONG[fault]
    with pytest.raises(AssertionError, match=f"^{type(plugin).__name__}: .*{re.escape(reason)}"):
        check_plugin(plugin)


def test_a_penalty_without_degrees_passes_at_its_own_size():
    @dataclass(frozen=True)
    class Tilted(Penalty):
        def bind(self, mode):
            slope = np.linspace(1, 2, 7)[:, None]
            return lambda factor: Terms((slope * np.log1p(factor)).sum(), 0.0, slope / (1 + factor))

    check_plugin(Tilted(), size=7)


@pytest.mark.parametrize("given", ["kl", KL, None])
def test_check_plugin_wants_an_object(given):
    with pytest.raises(TypeError, match="object, such as"):
        check_plugin(given)


def test_a_forgotten_function_is_an_error_at_once():
    with pytest.raises(TypeError, match="terms"):
        altered(Divergence, value=KL.value)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a package with an entry point where Python looks, as an installer would."""
    names = []

    def install(name, body):
        (tmp_path / f"{name}.py").write_text(
            f"from nnfactor.plugin import hookimpl\nfrom nnfactor_plugins import *\n{body}\n"
        )
        (record := tmp_path / f"{name}-1.dist-info").mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (record / "entry_points.txt").write_text(f"[nnfactor]\nplugin = {name}\n")
        names.append(name)
        monkeypatch.syspath_prepend(tmp_path)
        registry.manager.cache_clear()

    yield install
    for name in names:
        sys.modules.pop(name, None)
    registry.manager.cache_clear()


def hook(returns, name="nnfactor_penalties"):
    return f"@hookimpl\ndef {name}():\n    return {returns}"


def test_an_installed_plugin_is_found_under_any_spelling(install):
    install("mine", hook("{'My_Ridge': Frobenius}"))
    assert "my-ridge" in nnfactor.available()["penalties"]
    assert nnfactor.penalty("MY_RIDGE", strength=2) == shipped.Frobenius(strength=2)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("import not_installed_anywhere", "not_installed_anywhere"),
        ("def (", "SyntaxError"),
        (hook("1 / 0"), "ZeroDivisionError"),
        (hook("[L1]"), "items"),
        (hook("{}", name="nnfactor_penalty"), "no hook named nnfactor_penalty"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_nothing_else(install, body, cause):
    install("broken", body)
    install("sound", hook("{'sound': L1}"))
    with pytest.warns(UserWarning, match=f"plugin broken failed to load.*{cause}"):
        assert {"sound", "toeplitz"} <= set(nnfactor.available()["penalties"])


def test_a_clash_is_an_error_only_when_that_name_is_asked_for(install):
    install("first", hook("{'twin': L1, 'smooth': L1, 'l1': L1}"))
    install("second", hook("{'Twin': Zellner}"))
    assert nnfactor.penalty("toeplitz") == shipped.Toeplitz()
    assert nnfactor.penalty("l1") == shipped.L1()
    with pytest.raises(ValueError, match="first and second each register a penalty 'twin'"):
        nnfactor.penalty("twin")
    with pytest.raises(ValueError, match="first and nnfactor_plugins each register"):
        nnfactor.factorize(np.ones((3, 3)), 1, penalty="smooth")


def test_an_unknown_name_lists_the_known_ones_and_the_nearest():
    with pytest.raises(
        ValueError, match=r"unknown penalty 'toplitz'. Did you mean 'toeplitz'\?.*fisher.*zellner"
    ):
        nnfactor.penalty("toplitz")
    with pytest.raises(ValueError, match=r"unknown divergence 'zzz'\. The known ones are alpha, beta"):
        nnfactor.divergence("zzz")


def test_a_wrong_parameter_lists_the_right_ones():
    with pytest.raises(TypeError, match=r"takes rho, nu, strength.*sigma"):
        nnfactor.penalty("toeplitz", sigma=1)


def test_the_tutorial_lists_the_example_package_as_it_is():
    page, package = (ROOT / "docs" / "plugins.md").read_text("utf-8"), ROOT / "plugins" / "example"
    listings = dict(re.findall(r"^`plugins/example/(\S+)`:\n\n```\w+\n(.*?)^```$", page, re.M | re.S))
    sources = [package / "pyproject.toml", *package.glob("nnfactor_example/*.py")]
    assert listings == {path.relative_to(package).as_posix(): path.read_text("utf-8") for path in sources}

"""Simulated systems with a known causal graph, for the discovery benchmark and its tests."""

from dataclasses import dataclass, field

import numpy as np

RULE_KINDS = ("above", "below", "band", "rare")


@dataclass(frozen=True)
class SimulatedSystem:
    """`edges` maps (cause, effect) to the duration of the rule, or to None for a graded link."""

    signals: dict
    edges: dict
    signs: dict = field(default_factory=dict)


def simulate_ar1(innovations, coefficient):
    values = np.array(innovations, float)
    for step in range(1, values.shape[-1]):
        values[..., step] += coefficient * values[..., step - 1]
    return values


def simulate_switch(rng, shape, toggle_probability):
    toggle_counts = (rng.random(shape) < toggle_probability).cumsum(axis=-1)
    return (toggle_counts + rng.integers(0, 2, (*shape[:-1], 1))) % 2 * 1.0


def draw_noise(rng, shape, kind="normal"):
    if kind == "heavy-tailed":
        return rng.standard_t(3, shape) / 1.5
    if kind == "heteroscedastic":
        return rng.normal(size=shape) * np.exp(simulate_ar1(rng.normal(0, 0.12, shape), 0.98)) / 1.4
    return rng.normal(size=shape)


def delay_values(values, steps):
    """Shift the last axis `steps` later, padding with zeros."""
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(steps, 0)])[..., : values.shape[-1]]


def _make_ramp(shape):
    return np.linspace(0, 1, shape[-1])


def _sample_and_hold(values, period):
    return values[..., np.arange(values.shape[-1]) // period * period]


def _simulate_daylight(rng, shape):
    hours = np.arange(shape[-1])
    amplitudes = rng.uniform(2, 10, (*shape[:-1], shape[-1] // 24 + 1))[..., hours // 24]
    return amplitudes * np.maximum(np.sin(hours * np.pi / 12), 0) + 0.3 * draw_noise(rng, shape)


def _simulate_square_wave(rng, shape):
    return (np.sin(12 * np.pi * _make_ramp(shape) + rng.uniform(0, 6.3)) > 0) + 0.2 * draw_noise(rng, shape)


def _simulate_smooth(rng, shape):
    noise = draw_noise(rng, (*shape[:-1], shape[-1] + 100))
    return simulate_ar1(simulate_ar1(simulate_ar1(noise, 0.9), 0.9), 0.9)[..., 100:]


INDEPENDENT_GENERATORS = {
    "white": draw_noise,
    "autoregressive": lambda rng, shape: simulate_ar1(draw_noise(rng, shape), rng.uniform(0.5, 0.98)),
    "random walk": lambda rng, shape: draw_noise(rng, shape).cumsum(axis=-1),
    "on/off": lambda rng, shape: simulate_switch(rng, shape, rng.uniform(0.01, 0.2)),
    "trending": lambda rng, shape: (
        rng.uniform(-20, 20) * _make_ramp(shape) ** rng.uniform(1, 3) + draw_noise(rng, shape)
    ),
    "drifting": lambda rng, shape: (
        3 * np.sin(rng.uniform(3, 25) * _make_ramp(shape) + rng.uniform(0, 6)) + draw_noise(rng, shape)
    ),
    "weekly": lambda rng, shape: rng.normal(0, 2, 7)[np.arange(shape[-1]) % 7] + draw_noise(rng, shape),
    "heavy tails": lambda rng, shape: simulate_ar1(rng.standard_t(2, shape), 0.5),
    "heteroscedastic": lambda rng, shape: draw_noise(rng, shape, "heteroscedastic") * (0.3 + 3 * _make_ramp(shape)),
    "spikes": lambda rng, shape: rng.poisson(0.03, shape) * 1.0,
    "slow refresh": lambda rng, shape: _sample_and_hold(simulate_ar1(draw_noise(rng, shape), 0.9), rng.integers(2, 7)),
    "daylight": _simulate_daylight,
    "square wave": _simulate_square_wave,
    "smooth": _simulate_smooth,
}


def simulate_independent(kind, seed, signal_count=4, shape=(1, 1000)):
    rng = np.random.default_rng(seed)
    return SimulatedSystem({f"x{index}": INDEPENDENT_GENERATORS[kind](rng, shape) for index in range(signal_count)}, {})


def _draw_predicate(rng, values, kind):
    if len(np.unique(values)) == 2:
        return values > values.mean()
    quantiles = {"above": (0.55, 1), "below": (0, 0.45), "band": (0.22, 0.78), "rare": (0.75, 1)}[kind]
    perturbation = rng.uniform(-0.05, 0.05, 2) * (np.mod(quantiles, 1) > 0)
    low, high = np.quantile(values, np.clip(quantiles + perturbation, 0, 1))
    return (values >= low) & (values <= high)


def _draw_contribution(rng, values, kind, response, lags):
    """Return a parent's contribution to its child, and the duration of the rule."""
    standardized, first_lag = (values - values.mean()) / values.std(), int(rng.integers(*lags))
    sign = rng.choice([-1, 1])
    graded = {
        "linear": standardized * rng.uniform(0.2, 0.5),
        "weak": standardized * 0.15,
        "saturating": np.tanh(2 * standardized),
        "square": np.minimum(standardized**2, 9) / 2,
    }
    if kind in graded:
        return sign * delay_values(graded[kind], first_lag), None
    predicate, duration = _draw_predicate(rng, values, kind), int(rng.integers(1, 7))
    while (held := np.all([delay_values(predicate, lag) for lag in range(duration)], axis=0)).mean() < 0.03:
        duration -= 1
    if response == "onset":
        held &= ~delay_values(held, 1)
    lagged = np.array([delay_values(held, first_lag + offset) for offset in range(rng.integers(1, 5))])
    activation = lagged.sum(axis=0) / len(lagged) ** 0.5 if response == "additive" else lagged.any(axis=0)
    return sign * rng.uniform(1.2, 2.5) * activation, duration


def simulate_random_graph(
    seed, signal_count, kinds=RULE_KINDS, shape=(1, 1000), noise="normal", response="held", lags=(1, 6)
):
    """Each signal has up to two earlier signals as parents, which produces forks, chains and colliders."""
    rng = np.random.default_rng(seed)
    signals, edges = {}, {}
    for name in (f"x{index}" for index in rng.permutation(signal_count)):
        parents = rng.permutation(list(signals))[: rng.choice([0, 1, 1, 1, 2])].tolist()
        innovations = draw_noise(rng, shape, noise)
        for parent in parents:
            contribution, edges[parent, name] = _draw_contribution(
                rng, signals[parent], rng.choice(kinds), response, lags
            )
            innovations += contribution
        is_switch = not parents and kinds == RULE_KINDS and rng.random() < 0.3
        signals[name] = (
            simulate_switch(rng, shape, 0.15) if is_switch else simulate_ar1(innovations, rng.uniform(0.2, 0.8))
        )
    return SimulatedSystem(dict(sorted(signals.items())), edges)


def simulate_feedback(seed, step_count=1000):
    """A sustained high `a` lowers `b`, and `b` drives both `a` and `c`."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, step_count))
    forward_gain, feedback_gain = rng.uniform(1, 2.5), rng.uniform(0.2, 0.5)
    for step in range(6, step_count):
        a[step] += 0.6 * a[step - 1] + feedback_gain * b[step - 1]
        b[step] += 0.4 * b[step - 1] - forward_gain * (a[step - 4 : step - 1] > -0.3).all()
        c[step] += 0.3 * c[step - 1] + 0.4 * b[step - 2]
    return SimulatedSystem({"a": a, "b": b, "c": c}, {("a", "b"): 3, ("b", "a"): None, ("b", "c"): None})


def _draw_parents(rng, signal_count, max_parent_count=2):
    """Return the (cause, effect) indices of a random acyclic graph, with causes before their effects."""
    order = rng.permutation(signal_count).tolist()
    counts = [min(index, rng.integers(1, max_parent_count + 1)) for index in range(signal_count)]
    return [(int(c), e) for i, e in enumerate(order) for c in rng.choice(order[:i], counts[i], replace=False)]


def _name_system(values, weights):
    """Convert `values` of shape (signals, steps) and `weights` by (cause, effect) index to a system."""
    signs = {(f"x{cause}", f"x{effect}"): int(np.sign(weight)) for (cause, effect), weight in weights.items()}
    return SimulatedSystem({f"x{index}": row for index, row in enumerate(values)}, dict.fromkeys(signs), signs)


def simulate_linear_graph(seed, signal_count=6, lags=(1, 2, 3), noise="normal", step_count=1500):
    """Up to three parents per signal, with weights of both signs, so that many edges are confounded."""
    rng = np.random.default_rng(seed)
    pairs = _draw_parents(rng, signal_count, 3 if min(lags) else 2)
    weights = {pair: rng.choice([-1, 1]) * rng.uniform(0.3, 1.2) for pair in pairs}
    values = draw_noise(rng, (signal_count, step_count), noise)
    for effect in dict.fromkeys([*pair for pair in pairs]):
        for cause in (cause for cause, other in pairs if other == effect):
            values[effect] += weights[cause, effect] * delay_values(
                values[cause] / values[cause].std(), rng.choice(lags)
            )
        values[effect] = simulate_ar1(values[effect], rng.uniform(0, 0.9))
    return _name_system(values, weights)


def simulate_subsampled(seed, signal_count=6, sensor_noise=0.0, step_count=1500):
    """A linear system with time constants of 3 to 20 steps, of which every tenth step is recorded."""
    rng = np.random.default_rng(seed)
    weights = {pair: rng.choice([-1, 1]) * rng.uniform(0.5, 1.2) for pair in _draw_parents(rng, signal_count)}
    rates, coupling = 1 / rng.uniform(3, 20, signal_count), -np.eye(signal_count)
    for (cause, effect), weight in weights.items():
        coupling[effect, cause] = weight
    transition = np.eye(signal_count) + rates[:, None] * coupling
    states = rng.normal(size=(10 * step_count, signal_count)) * np.sqrt(rates)
    for step in range(1, len(states)):
        states[step] += transition @ states[step - 1]
    values = states[::10].T
    return _name_system(values + sensor_noise * values.std(axis=1)[:, None] * draw_noise(rng, values.shape), weights)


def simulate_tanks(seed, signal_count=6, step_count=1500):
    """Tanks drain into others by the square root of their levels. A sensor reports the mean of eight steps."""
    rng = np.random.default_rng(seed)
    pairs, routing = _draw_parents(rng, signal_count), np.zeros((signal_count, signal_count))
    for cause, effect in pairs:
        routing[effect, cause] = 1 / sum(other == cause for other, _ in pairs)
    drains, inflows = rng.uniform(0.15, 0.6, signal_count), rng.gamma(0.5, 0.6, (8 * step_count + 400, signal_count))
    levels = np.ones_like(inflows)
    for step in range(1, len(levels)):
        outflows = np.minimum(drains * np.sqrt(levels[step - 1]), levels[step - 1])
        levels[step] = levels[step - 1] - outflows + routing @ outflows + inflows[step]
    values = levels[400:].reshape(step_count, 8, signal_count).mean(axis=1).T
    return _name_system(values + 0.05 * draw_noise(rng, values.shape), dict.fromkeys(pairs, 1))


def simulate_queues(seed, signal_count=6, step_count=1500):
    """Services forward a share of their completed jobs. The log counts those per ten steps, under a varying load."""
    rng = np.random.default_rng(seed)
    pairs, routing = _draw_parents(rng, signal_count), np.zeros((signal_count, signal_count))
    for cause, effect in pairs:
        routing[effect, cause] = rng.uniform(0.4, 0.9)
    loads = np.exp(simulate_ar1(rng.normal(0, 0.1, (signal_count, 10 * step_count)), 0.98)).T
    rates, queued, completed = rng.uniform(0.1, 0.9, signal_count), np.zeros(signal_count, int), np.zeros_like(loads)
    for step, load in enumerate(loads):
        completed[step] = done = rng.binomial(queued, rates)
        queued += rng.poisson(load + routing @ done) - done
    return _name_system(completed.reshape(step_count, 10, signal_count).sum(axis=1).T, dict.fromkeys(pairs, 1))


def simulate_confounded_sign(seed, step_count=2000):
    """`x` lowers `y`, but their common cause `z` correlates them positively."""
    z, x, y = np.random.default_rng(seed).normal(size=(3, step_count))
    z = simulate_ar1(z, 0.9)
    x += delay_values(z, 1)
    y += 2 * delay_values(z, 2) - 0.5 * delay_values(x, 1)
    signs = {("z", "x"): 1, ("z", "y"): 1, ("x", "y"): -1}
    return SimulatedSystem({"z": z, "x": x, "y": y}, dict.fromkeys(signs), signs)


JOINT_FUNCTIONS = {
    "and": lambda a, b: 3.0 * ((a > 0) & (b > 0)),
    "or": lambda a, b: 3.0 * ((a > 0) | (b > 0)),
    "xor": lambda a, b: 3.0 * ((a > 0) ^ (b > 0)),
    "product": lambda a, b: a * b,
}


def simulate_joint_cause(seed, function, step_count=2000):
    """`a` and `b` jointly drive `y` after one step and `z` after three. Odd seeds have autocorrelated causes."""
    rng = np.random.default_rng(seed)
    a, b = simulate_ar1(rng.normal(size=(2, step_count)), 0.7 * (seed % 2))
    y, z = (
        delay_values(JOINT_FUNCTIONS[function](a, b), lag) + rng.normal(0, rng.uniform(0.3, 1), step_count)
        for lag in (1, 3)
    )
    return SimulatedSystem({"a": a, "b": b, "y": y, "z": z}, {(cause, effect): 1 for cause in "ab" for effect in "yz"})


def simulate_rule_copy(seed, step_count=2000):
    """`y` is an almost noiseless copy of a rule on `x`, and `z` follows the same rule later."""
    rng = np.random.default_rng(seed)
    x, duration = simulate_ar1(rng.normal(size=step_count), 0.8), int(rng.integers(1, 5))
    held = 3.0 * np.all([delay_values(x > 0.3, lag) for lag in range(duration)], axis=0)
    y = delay_values(held, 1) + rng.normal(0, rng.choice([0.01, 0.1]), step_count)
    z = delay_values(held, 4) + rng.normal(0, rng.choice([0.3, 1]), step_count)
    return SimulatedSystem({"x": x, "y": y, "z": z}, {("x", "y"): duration, ("x", "z"): duration})


def simulate_same_sample_chain(seed, step_count=2000):
    """`x` drives `y` and `y` drives `z`, both within one sample. Odd seeds have an autocorrelated `x`."""
    x, y, z = np.random.default_rng(seed).normal(size=(3, step_count))
    x = simulate_ar1(x, 0.8 * (seed % 2))
    return SimulatedSystem({"x": x, "y": x + y, "z": x + y + z}, {("x", "y"): None, ("y", "z"): None})


def list_links(diagram):
    """Return the (cause, effect) of each edge, and both directions of each undirected link."""
    directed = {(edge.cause, edge.effect) for edge in diagram.edges}
    return directed | {*(pair, pair[::-1]) for pair in diagram.undirected_edges}


def compute_f1(predicted, expected):
    return 2 * len(set(predicted) & set(expected)) / (len(predicted) + len(expected)) if predicted or expected else 1.0


def build_median_predicates(traces):
    """Return two predicates per signal: above and below a threshold near its median."""
    thresholds = {name: (np.median(values) + values.mean()) / 2 for name, values in traces.signals.items()}
    return [f"{name} {comparison} {threshold:.4f}" for name, threshold in thresholds.items() for comparison in "><"]

"""Air pollution, weather and health: a network from mixed data with many missing values, by structural EM.

The study follows Vitolo and others, "Modelling air pollution, climate and health data using Bayesian networks"
(Earth and Space Science). The records here are sampled from a synthetic network, so that the result can be compared
with the true model. They say nothing about real air.

    python examples/air_pollution.py [ROWS]
"""

import sys

import numpy as np

import bayeswatch as bw

DISCRETE_VARIABLES = ["region", "zone", "site", "year", "season", "day", "hour"]
GEOGRAPHY = ["latitude", "longitude", "altitude"]
WEATHER = ["sunshine", "temperature", "wind", "humidity", "rain", "mixing_height", "pressure"]
POLLUTANTS = ["no2", "co", "so2", "ozone", "pm10", "pm2.5"]
TIERS = [DISCRETE_VARIABLES, GEOGRAPHY, WEATHER, POLLUTANTS, ["mortality"]]


def build_conditional_normal(parent, means, sd, **slopes):
    """Return a rule with a mean for each state of `parent`, and the same `slopes` and `sd` in every state."""
    return bw.conditional_normal(parent, {state: bw.normal(mean, sd, slopes) for state, mean in means.items()})


def build_uniform_prior(*states):
    return bw.prior(dict.fromkeys(states, 1 / len(states)))


def build_true_network():
    return bw.build(
        {
            "region": build_uniform_prior("midlands", "north", "south"),
            "zone": bw.table(["rural", "urban"], "region", [[0.4, 0.6], [0.6, 0.4], [0.2, 0.8]]),
            "site": bw.table(["background", "industry", "traffic"], "zone", [[0.7, 0.2, 0.1], [0.3, 0.2, 0.5]]),
            "year": build_uniform_prior("2012", "2013", "2014"),
            "season": build_uniform_prior("autumn", "spring", "summer", "winter"),
            "day": bw.prior({"weekday": 5 / 7, "weekend": 2 / 7}),
            "hour": build_uniform_prior("midday", "night", "rush"),
            "latitude": build_conditional_normal("region", {"north": 54.3, "midlands": 52.6, "south": 51.2}, 0.4),
            "longitude": build_conditional_normal("region", {"north": -2.0, "midlands": -1.5, "south": -0.6}, 0.7),
            "altitude": build_conditional_normal("zone", {"rural": 180, "urban": 90}, 30),
            "sunshine": build_conditional_normal("hour", {"midday": 420, "night": 60, "rush": 220}, 20),
            "temperature": build_conditional_normal(
                "season", {"autumn": 46, "spring": 45, "summer": 52, "winter": 40}, 2, latitude=-0.7, sunshine=0.01
            ),
            "pressure": bw.normal(1025, 8, {"altitude": -0.12}),
            "wind": bw.normal(66, 1.2, {"pressure": -0.06}),
            "humidity": bw.normal(90, 5, {"temperature": -1.3}),
            "rain": bw.normal(-1, 0.5, {"humidity": 0.04}),
            "mixing_height": bw.normal(150, 90, {"sunshine": 1.1, "wind": 60}),
            "no2": build_conditional_normal(
                "site", {"background": 50, "industry": 58, "traffic": 72}, 6, mixing_height=-0.03
            ),
            "co": build_conditional_normal("day", {"weekday": 0.2, "weekend": 0.12}, 0.06, no2=0.008),
            "so2": build_conditional_normal("year", {"2012": 12, "2013": 11, "2014": 9}, 1.5, wind=-0.7),
            "ozone": bw.normal(60, 7, {"temperature": 1.4, "no2": -0.6}),
            "pm10": bw.normal(16, 3.5, {"no2": 0.3, "rain": -2.5}),
            "pm2.5": bw.normal(1, 1.8, {"pm10": 0.6}),
            "mortality": bw.normal(4, 0.4, {"pm2.5": 0.06, "temperature": -0.05}),
        }
    )


def generate_records(row_count, seed=0):
    """Sample records with values missing at random: 5% of the weather, and 20% (rural: 40%) of the pollutants."""
    data, rng = bw.sample(build_true_network(), row_count, seed=seed), np.random.default_rng([seed, 1])
    missing_rates = np.where(data["zone"] == "rural", 0.4, 0.2)[:, None]
    data[WEATHER] = data[WEATHER].mask(rng.random((row_count, len(WEATHER))) < 0.05)
    data[POLLUTANTS] = data[POLLUTANTS].mask(rng.random((row_count, len(POLLUTANTS))) < missing_rates)
    return data


def run_study(row_count=5000):
    true_net, data = build_true_network(), generate_records(row_count)
    complete_rows = data.dropna()
    print(
        f"{row_count:,} records of {data.shape[1]} variables, of which {len(complete_rows):,} have no missing value.\n"
    )

    net = bw.learn(data, tiers=TIERS)
    complete_case_net = bw.learn(complete_rows, tiers=TIERS)
    test_data = bw.sample(true_net, 2000, seed=1)
    print(f"{'':<20}{'arcs':>6}{'missed':>8}{'false':>7}{'loss on new records':>21}")
    for name, model in {"The truth": true_net, "Structural EM": net, "Complete cases only": complete_case_net}.items():
        arcs, true_arcs = ({frozenset(arc) for arc in network.graph.arcs} for network in (model, true_net))
        loss = -bw.log_likelihood(model, test_data).mean()
        print(f"{name:<20}{len(arcs):>6}{len(true_arcs - arcs):>8}{len(arcs - true_arcs):>7}{loss:>21.3f}")

    print(f"\n{bw.describe(net, 'mortality')}\n")
    is_missing, true_no2 = data["no2"].isna(), bw.sample(true_net, row_count, seed=0)["no2"]
    rmse = np.sqrt(np.square(bw.impute(net, data)["no2"] - true_no2)[is_missing].mean())
    print(f"Imputed NO2 has an RMSE of {rmse:.1f}; mean imputation would have {true_no2[is_missing].std():.1f}.\n")

    print("At a traffic site in winter, in the rush hour:")
    print(bw.query(net, ["no2", "pm2.5"], {"site": "traffic", "season": "winter", "hour": "rush"}))

    def compute_effect(model):
        high, low = (bw.query(model, "mortality", do={"pm2.5": level})["mortality"].mean for level in (20, 10))
        return high - low

    effect, true_effect = compute_effect(net), compute_effect(true_net)
    print(f"\nCutting PM2.5 from 20 to 10 lowers mortality by {effect:.2f}; the truth is {true_effect:.2f}.")
    return net, complete_case_net


if __name__ == "__main__":
    run_study(*map(int, sys.argv[1:]))

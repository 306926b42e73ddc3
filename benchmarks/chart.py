"""Draws the README's chart from the first table in docs/results.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
SHOWN = {
    "**`SubprocVecEnv`**": "parenv SubprocVecEnv",
    "**`SubprocVecEnv`, same-step**": "the same, with same-step resets",
    "PufferLib 3.0's `Serial`": "PufferLib Serial",
    "Gymnasium's `SyncVectorEnv`": "Gymnasium SyncVectorEnv",
    "Stable-Baselines3's `DummyVecEnv`": "SB3 DummyVecEnv",
    "Gymnasium's `AsyncVectorEnv`": "Gymnasium AsyncVectorEnv",
    "Stable-Baselines3's `SubprocVecEnv`": "SB3 SubprocVecEnv",
}


def main() -> None:
    table = next(block for block in (DOCS / "results.md").read_text().split("\n\n") if block.startswith("|"))
    rows = {cells[1].strip(): cells[2:5] for cells in (line.split("|") for line in table.splitlines())}
    figure = Figure(figsize=(9.5, 2.8), layout="constrained")
    for index, chart in enumerate(figure.subplots(1, 3, sharey=True)):
        rates = [int(rows[name][index].replace(",", "")) for name in SHOWN]
        bars = chart.barh(list(SHOWN.values()), rates, color=["#e8710a"] * 2 + ["#aab2bd"] * (len(SHOWN) - 2))
        chart.bar_label(bars, [f"{rate:,}" for rate in rates], padding=3, fontsize=9)
        chart.set(xticks=[], xlim=(0, 1.35 * max(rates)), ylim=(len(SHOWN) - 0.4, -0.6))
        chart.set_title(rows[""][index].strip().removesuffix(" envs") + " envs", fontsize=10, loc="left")
        chart.spines[["top", "right", "bottom"]].set_visible(False)
        chart.tick_params(left=False)
    figure.supxlabel("steps a second, on two cores", fontsize=10)
    figure.savefig(DOCS / "media/throughput.png", dpi=110)


if __name__ == "__main__":
    main()

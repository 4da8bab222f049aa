import pandas as pd
from matplotlib.figure import Figure

from hbounds.reporting.figures.canvas import Facets, logarithmic, styled
from hbounds.reporting.figures.looks import coloured, dashed, mean_lines


def test_a_line_is_the_mean_over_seeds_in_the_order_of_x():
    names = {"loss": [*["_a"] * 5, "b"], "set": [*"ppppqp"]}
    rows = pd.DataFrame(names | {"x": [2, 1, 2, 3, 1, 1], "y": [1, 5, 3, None, 7, 9]})
    ax, looks = Figure().subplots(), {"loss": coloured(["_a", "b", "c"]), "set": dashed("pq")}
    mean_lines(ax, rows, "x", "y", **looks)
    first, second, third = lines = ax.lines[:3]
    assert [line.get_xydata().tolist() for line in lines] == [[[1, 5], [2, 2]], [[1, 7]], [[1, 9]]]
    assert first.get_color() == second.get_color() != third.get_color()
    assert first.get_linestyle() == third.get_linestyle() != second.get_linestyle()
    assert [key.strip() for key in ax.get_legend_handles_labels()[1]] == ["_a", "b", "p", "q"]


def test_many_names_get_as_many_colours():
    looks = coloured(map(str, range(30)))
    assert len({tuple(look["color"]) for look in looks.values()}) == 30


def test_an_inner_panel_has_marks_where_an_outer_one_has_ticks():
    data = pd.DataFrame({"title": [*"abcd"]})
    with styled():
        for ax, _ in (grid := Facets(data, data.title, columns=2, sharey=True)):
            ax.plot([0.1, 2.9], [0.5, 200], label="line")
        logarithmic(grid.axes[0], "y")
        grid.axes[0].set_xticks([1, 2])
        grid.finished("x")
    (_, across, up), outer = grid.axes[1].lines, grid.axes[2]
    assert list(across.get_xdata()) == [1, 2] and list(up.get_ydata()) == [1, 10, 100]
    assert len(outer.lines) == 1 and outer.xaxis.get_visible() and outer.yaxis.get_visible()

import pytest

from refocal import RefocalError, Solver, load_recipe
from refocal.cli import main
from refocal.components.registry import installed


def solver_plugin(name, offered="[Mine]"):
    return f"""
        import refocal

        class Mine(refocal.Solver):
            '''A solver of my own.'''
            name = {name!r}
            def steps(self, problem):
                yield refocal.Step(problem.start())

        class Unfinished(refocal.Solver):
            name = "unfinished"

        @refocal.hookimpl
        def refocal_solvers():
            return {offered}
    """


def test_built_ins_are_ordinary_plugins():
    assert {"psf", "operators", "solvers", "recipes"} <= {p.name for p in installed().plugins}
    assert main(["plugins"]) == 0
    assert installed().problems == []


def test_a_recipe_can_name_a_third_party_solver(install, capsys):
    install("theirs", solver_plugin("mine"))
    solver = load_recipe({"solver": {"name": "mine", "iterations": 3}}).build_solver()
    assert (type(solver).__name__, solver.iterations) == ("Mine", 3)
    main(["plugins"])
    assert "theirs   A solver of my own." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import a_missing_library", "a_missing_library"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(1)", "SystemExit"),
        (solver_plugin("x", "1 / 0"), "ZeroDivisionError"),
        (solver_plugin("x", "None"), "has to return a list"),
        (solver_plugin("x", "Mine"), "has to return a list"),
        (solver_plugin("x", "[Mine()]"), "not a subclass of refocal.Solver"),
        (solver_plugin("x", "[Unfinished]"), "does not implement steps"),
        (solver_plugin(None), "has no name"),
        (solver_plugin("x").replace("solvers()", "solvers(extra)"), "extra"),
        (solver_plugin("x").replace("solvers()", "solver()"), "Did you mean 'refocal_solvers'"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_nothing(install, capsys, source, cause):
    install("sound", solver_plugin("mine"))
    install("broken", source)
    assert main(["plugins"]) == 0
    (problem,) = installed().problems
    assert "broken 1.0" in problem
    assert cause in problem
    assert problem in capsys.readouterr().err
    assert {"mine", "dv-em"} <= installed().components(Solver).usable.keys()


def test_one_bad_class_does_not_hide_the_rest_of_its_plugin(install):
    install("mixed", solver_plugin("mine", "[42, Mine]"))
    assert "mine" in installed().components(Solver).usable


def test_a_missing_name_points_at_the_plugin_that_failed(install):
    install("broken", "import a_missing_library")
    with pytest.raises(RefocalError, match=r"(?s)no solver named 'mine'.*a_missing_library"):
        load_recipe({"solver": "mine"})


def test_a_disputed_name_is_reported_and_never_picked(install):
    install("rival", solver_plugin("rl"))
    with pytest.raises(RefocalError, match="'rl' is claimed by") as caught:
        load_recipe({"solver": "rl"})
    assert "rival 1.0" in str(caught.value)
    assert "refocal" in str(caught.value)
    assert "'rl' is claimed by" in installed().problems[0]
    assert load_recipe({"solver": "dv-em"}).build_solver().name == "dv-em"

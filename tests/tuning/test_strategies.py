from clexplore.model.point import Point
from clexplore.tuning.strategies import InOrder, PromisingFirst


def test_points_in_order_are_each_given_once():
    points = [Point({"A": a}) for a in range(20)]
    strategy = InOrder(points)
    assert strategy.ask(1) + strategy.ask(1) == points and strategy.ask(1) == []


def test_promising_points_come_first():
    strategy = PromisingFirst(
        [Point({"A": a, "B": b}) for a in (1, 2) for b in (3, 4)], lambda _: None
    )
    for a, b, time in ((1, 0, 100.0), (2, 0, 10.0), (0, 3, None)):
        strategy.tell(Point({"A": a, "B": b}), time)
    assert strategy.ask(1) == [Point({"A": 2, "B": 4})]
    by_size = PromisingFirst([Point({"local": n}) for n in (1, 256, 16)], lambda p: p["local"])
    assert [point["local"] for point in by_size.ask(5)] == [256, 16, 1]

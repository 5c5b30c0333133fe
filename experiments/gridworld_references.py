"""What the gridworld pays an agent that knows the rules: at best, and by posterior sampling."""

from collections.abc import Callable, Iterator

import numpy as np

from metarl_envs.grid import MOVES, Gridworld

Cell = tuple[int, int]
Rule = Callable[[Cell, set[Cell], int], Cell]
"""From the agent's cell, the goals that are still possible and the time, to its next cell."""

START: Cell = (0, 0)
EPISODES = 4


def play(family: Gridworld, rule: Rule, goal: Cell) -> list[float]:
    """Return each episode's reward, as the family itself pays it."""
    possible, returns, length = goals(family), [], family.horizon or 0
    family.open(1, 1)
    for episode in range(EPISODES):
        family.reset(np.arange(1), [goal], [np.random.default_rng(0)])
        cell, total = START, 0.0
        for time in range(length):
            move = np.subtract(rule(cell, possible, episode * length + time), cell)
            outcome = family.step(
                (move == MOVES).all(1).argmax().reshape(1, 1, 1), np.array([[True]])
            )
            x, y = outcome.observations[0, 0].astype(int).tolist()
            cell, reward = (x, y), outcome.rewards.item()
            possible, total = {cell} if reward > 0 else possible - {cell}, total + reward
        returns.append(total)
    return returns


def goals(family: Gridworld) -> set[Cell]:
    return {(int(x), int(y)) for x, y in family.goals}


def toward(cell: Cell, target: Cell, first_axis: int = 0) -> Cell:
    """Return the next cell of a shortest path, along `first_axis` while that still helps."""
    offset = np.sign(np.subtract(target, cell))
    offset[1 - first_axis if offset[first_axis] else first_axis] = 0
    return cell[0] + int(offset[0]), cell[1] + int(offset[1])


def knowing(goal: Cell) -> Rule:
    return lambda cell, possible, time: toward(cell, goal)


def posterior_sampling(rng: np.random.Generator) -> Rule:
    """Walk to a goal that is drawn from the posterior, and draw again once it is ruled out."""
    guess = [START]

    def rule(cell: Cell, possible: set[Cell], time: int) -> Cell:
        if guess[0] not in possible:
            guess[0] = sorted(possible)[rng.integers(len(possible))]
        return toward(cell, guess[0], int(rng.integers(2)))

    return rule


def bayes_optimal(family: Gridworld) -> Rule:
    """Return a policy that no other can beat, since it meets a bound on each episode.

    The first episode can at best try a new goal at each step from the second on. A later one can at
    best go straight to the goal. Both hold if the first leaves only cells of one shortest path.
    """
    route = next(_routes([START], goals(family), family.horizon or 0))

    def rule(cell: Cell, possible: set[Cell], time: int) -> Cell:
        if len(possible) > 1 and time + 1 < len(route):
            return route[time + 1]
        return toward(cell, min(possible))

    return rule


def _routes(route: list[Cell], untried: set[Cell], steps: int) -> Iterator[list[Cell]]:
    """Yield the walks that try a new goal at each step from the second, and leave such a path."""
    if len(route) > steps:
        heights = [y for _, y in sorted(untried)]
        if heights == sorted(heights):
            yield route
        return
    for dx, dy in MOVES[1:].tolist():
        cell = (route[-1][0] + dx, route[-1][1] + dy)
        if cell in untried or (len(route) == 1 and min(cell) >= 0):
            yield from _routes([*route, cell], untried - {cell}, steps)

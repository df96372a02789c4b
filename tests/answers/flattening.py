import numpy as np


def by_groups(lengths, limit, power=2):
    groups = [np.array(lengths)[(np.array(lengths) > limit) == side] for side in (False, True)]
    return sum(len(group) * group.max(initial=0) ** power for group in groups)


ANSWERS = {
    "example_boundaries": [
        lambda p: np.flatnonzero(np.array([*p, 0]) == 0),
        lambda p: np.flatnonzero(np.array(p) == 0),
        lambda p: [0, *(np.flatnonzero(np.diff(p) < 0) + 1), len(p)],
        lambda p: [*np.flatnonzero(np.array(p) == 0), len(p) - 1],
    ],
    "attention_scores": [
        by_groups,
        lambda n, limit: by_groups(n, limit, power=1),
        lambda n, limit: by_groups(n, limit - 1),
        lambda n, limit: sum(limit**2 if x <= limit else max(n) ** 2 for x in n),
    ],
    "first_token_states": [
        lambda h, b: np.stack([part[0] for part in np.split(h[0], b[1:-1])]),
        lambda h, b: h[:, 0],
        lambda h, b: h[:, b[:-1]],
        lambda h, b: h[0, np.array(b[1:]) - 1],
    ],
}

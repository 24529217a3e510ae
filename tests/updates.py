"""The shipped optimisers' formulas in float64, for the tests of training."""

import numpy as np

# Each has hyperparameters that are not the defaults, and large enough to show in a few steps.
SETTINGS = {
    "sgd": {"lr": 0.1},
    "adagrad": {"lr": 0.1, "lr_decay": 0.2, "eps": 0.01},
    "rowwise_adagrad": {"lr": 0.1, "lr_decay": 0.2, "eps": 0.01, "weight_decay": 0.3},
    "sparse_adam": {"lr": 0.1, "beta1": 0.7, "beta2": 0.9, "eps": 0.01},
    "adamw": {"lr": 0.1, "beta1": 0.7, "beta2": 0.9, "eps": 0.01, "weight_decay": 0.3},
}


def new_state(optimizer, shape, dtype=np.float32):
    shapes = {"sgd": {}, "adagrad": {"sum": shape}, "rowwise_adagrad": {"sum": shape[:1]}}
    own = shapes.get(optimizer, {"exp_avg": shape, "exp_avg_sq": shape})
    return {name: np.zeros(each, dtype) for name, each in own.items()}


def update(optimizer, table, state, rows, g, t):
    """Changes the distinct `rows` of the table and of its state. `g` has their gradients."""
    own = SETTINGS[optimizer]
    lr = own["lr"] / (1 + (t - 1) * own.get("lr_decay", 0))
    if optimizer == "sgd":
        change = g
    elif optimizer == "adagrad":
        state["sum"][rows] += g**2
        change = g / (np.sqrt(state["sum"][rows]) + own["eps"])
    elif optimizer == "rowwise_adagrad":
        state["sum"][rows] += (g**2).mean(1)
        change = g / (np.sqrt(state["sum"][rows, None]) + own["eps"])
    else:
        beta1, beta2 = own["beta1"], own["beta2"]
        m = state["exp_avg"][rows] = beta1 * state["exp_avg"][rows] + (1 - beta1) * g
        v = state["exp_avg_sq"][rows] = beta2 * state["exp_avg_sq"][rows] + (1 - beta2) * g**2
        eps = own["eps"] / (1 if optimizer == "adamw" else np.sqrt(1 - beta2**t))
        change = m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + eps)
    table[rows] -= lr * (change + own.get("weight_decay", 0) * table[rows])

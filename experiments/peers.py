"""Peers for series. Each scores `[cause, effect]` from `states [E, T, N]`, up to `max_lag`."""

import numpy as np
from sklearn.linear_model import RidgeCV
from tigramite.data_processing import DataFrame
from tigramite.independence_tests.parcorr import ParCorr
from tigramite.pcmci import PCMCI


def least_squares(states: np.ndarray, max_lag: int) -> np.ndarray:
    """The size of a vector autoregression's weights, with a ridge chosen by cross-validation."""
    states = (states - states.mean((0, 1))) / states.std((0, 1))
    windows = np.lib.stride_tricks.sliding_window_view(states, max_lag + 1, 1)
    windows = windows.reshape(-1, *windows.shape[2:])
    ridge = RidgeCV(np.logspace(-3, 4, 15), alpha_per_target=True)
    ridge.fit(windows[..., :-1].reshape(len(windows), -1), windows[..., -1])
    return np.linalg.norm(ridge.coef_.reshape(-1, states.shape[-1], max_lag), axis=-1).T


def pcmci(
    states: np.ndarray, max_lag: int, *, nonlinear: bool = False, max_conds_px: int | None = None
) -> np.ndarray:
    """Tigramite's test statistic at the best lag: partial correlation, or else CMIknn.

    `max_conds_px` limits how many of a cause's own parents are conditioned on. On nearly
    deterministic data they leave nothing of the cause to test, and zero does far better.
    """
    test = ParCorr()
    if nonlinear:
        from tigramite.independence_tests.cmiknn import CMIknn  # It imports Numba.

        # Its own estimate of the block length fails on NumPy 2.5. A given one only saves it time.
        test = CMIknn(sig_blocklength=10)
    frame = DataFrame(states.astype(float), analysis_mode="multiple")
    found = PCMCI(frame, test).run_pcmci(
        tau_min=1, tau_max=max_lag, pc_alpha=0.05, max_conds_px=max_conds_px
    )
    return abs(found["val_matrix"][..., 1:]).max(-1)

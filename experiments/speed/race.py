"""Check, then time, each contender on each pass of a workload. A failure costs only its cell."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

from . import ours, peer_cvcuda, peer_opencv, peer_pillow, peer_torch
from .check import compare, expected_results
from .data import Data, make_data
from .floor import bytes_moved
from .results import OURS, Measurement, Row
from .timing import Stopwatch
from .trial import Results, Trial, Unsupported
from .workload import Workload

Builder = Callable[[Workload, Data, str], Trial]

PEERS: dict[str, Builder] = {
    "torch": peer_torch.eager_trial,
    "compile": peer_torch.compiled_trial,
    "cvcuda": peer_cvcuda.trial,
    "cvcuda_pillow": partial(peer_cvcuda.trial, like_pillow=True),
    "opencv": peer_opencv.trial,
    "opencv_into": partial(peer_opencv.trial, reuses_output=True),
    "pillow": peer_pillow.trial,
}
_CONTENDERS: dict[str, Builder] = {
    "stnkit": ours.function_trial,
    "layer": ours.layer_trial,
    "deterministic": ours.deterministic_trial,
    **PEERS,
}
_CPU_TURNS = 3


def _failure(error: Exception) -> Measurement:
    return Measurement(problem=f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


def _measure(
    name: str, trial: Trial, workload: Workload, expected: Results, stopwatch: Stopwatch
) -> Measurement:
    returned = trial.run()
    stopwatch.synchronize()
    error, wrong = compare(workload, trial.read(returned), expected, is_peer=name not in OURS)
    del returned
    measurement = Measurement(error=error, stand_in=trial.stand_in)
    if wrong and not trial.stand_in:
        measurement.problem = ", ".join(wrong)

    rehearsal = stopwatch.rehearse(trial.run)
    measurement.peak_bytes = rehearsal.peak_bytes
    measurement.wall_us = measurement.device_us = 1e6 * stopwatch.wall_time(trial.run, rehearsal)
    if stopwatch.device.type != "cpu":
        # A layer launches its function's kernels, so only its wall time is news.
        is_layer = name == "layer"
        device_s = None if is_layer else stopwatch.device_time(trial.run, rehearsal)
        measurement.device_us = device_s and 1e6 * device_s
    return measurement


def _retime_in_turns(row: Row, trials: dict[str, Trial], stopwatch: Stopwatch) -> None:
    """A processor's speed drifts, so its contenders take turns, and each keeps its median."""
    times_us = {name: [row.measurements[name].wall_us or 0] for name in trials}
    for _ in range(_CPU_TURNS - 1):
        for name in list(times_us):
            try:
                run = trials[name].run
                times_us[name].append(1e6 * stopwatch.wall_time(run, stopwatch.rehearse(run)))
            except Exception as error:
                row.measurements[name] = _failure(error)
                del times_us[name]
    for name, times in times_us.items():
        row.measurements[name].wall_us = row.measurements[name].device_us = statistics.median(times)


def race(
    rows: Sequence[Row],
    contenders: Sequence[str],
    stopwatch: Stopwatch,
    copy_bytes_per_s: float,
    seed: int,
) -> None:
    """Fill in `rows`, which are the passes of one workload."""
    workload = rows[0].workload
    try:
        data = make_data(workload, stopwatch.device, seed)
        moved = bytes_moved(workload, data) if "stnkit" in contenders else {}
        # The last pass of the first order returns all that the earlier ones do.
        passes = [row.pass_name for row in rows]
        first_order = [name for name in passes if name != "second_order"]
        expected: Results = {}
        for name in first_order[-1:] + passes[len(first_order) :]:
            expected |= expected_results(workload, data, name)
    except Exception as error:
        for row in rows:
            row.measurements[contenders[0]] = _failure(error)
        return

    for row in rows:
        if row.pass_name in moved:
            row.floor_us = 1e6 * moved[row.pass_name] / copy_bytes_per_s
        trials = {}
        for name in contenders:
            try:
                trial = _CONTENDERS[name](workload, data, row.pass_name)
                row.measurements[name] = _measure(name, trial, workload, expected, stopwatch)
                trials[name] = trial
            except Unsupported:
                continue
            except Exception as error:
                row.measurements[name] = _failure(error)
        if stopwatch.device.type == "cpu":
            _retime_in_turns(row, trials, stopwatch)

"""A task that is limited by capacity: a narrow and shallow MobileNetV2 on CIFAR-10.

    python -m benchmarks.narrow_task CIFAR10 [--seeds 5] [--set KEY=VALUE]

Runs a replication search, and then its confirmation.
"""

import argparse
from pathlib import Path

from benchmarks import samples
from engine.settings.loading import parse_overrides

TASK_SETTINGS = {
    "data": {"size": 32, "detect": "none", "depth": "none"},
    "model": {
        "input": "rgb",
        "width": 0.25,
        "pretrained": False,
        "changes": ["4n2", "7n2", "11n2", "14n2"],
    },
    "train": {"epochs": 1, "batch_size": 128, "lr": 0.01, "label_smoothing": 0, "augment": "flip"},
    "search": {
        "positions": [3, 5, 8, 12, 15],
        "epochs": 1,
        "lr": 0.01,
        "min_rounds": 4,
        "max_rounds": 4,
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10", type=Path)
    parser.add_argument("--seeds", type=int, default=5, help="of the confirmation")
    parser.add_argument("--set", action="append", default=[], dest="assignments")
    options = parser.parse_args()
    with samples.create_base_directory() as base_directory:
        overrides = parse_overrides(options.assignments)
        settings = samples.create_settings(
            base_directory, options.cifar10, TASK_SETTINGS, overrides
        )
        (run,) = samples.execute_runs(settings)
        for model in run.state.tree.retained_candidates:
            print(
                f"round {model.round_number}, {model.label}: {model.val_accuracy:.2f} %", flush=True
            )
        print(samples.confirm_search(run, options.seeds))


if __name__ == "__main__":
    main()

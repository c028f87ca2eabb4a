#!/usr/bin/env bash
# Grows the self-expanding CNN on CIFAR-10. Usage: expansion.sh CIFAR10 DIRECTORY
set -euo pipefail
image_directory="$(realpath "$1")"
mkdir -p "$2" && cd "$2"
cat >settings.toml <<TOML
data = { size = 32, detect = "none", depth = "none" }
model = { backbone = "small_cnn", input = "rgb", pretrained = false }
train = { epochs = 80, batch_size = 128, lr = 0.01, label_smoothing = 0, augment = "shift", base_threads = 1 }
search = { strategy = "expansion", epochs = 4, max_params = 34000, control = false }
TOML
labtui run grown --wait --set "data.path=$image_directory"
labtui export grown export
grep -h "expansion score" runs/grown/logs/[br]*.log | sort

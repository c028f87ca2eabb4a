"""Crops ordinary photos in batches on a GPU, for the processes that write shards.

`session` starts `server`, which alone imports torch, and each shard writer sends it photos through
a `GpuPipeline`. The torch code runs on any device.
"""

---
plugin: gpufleet.nvidia.nodes

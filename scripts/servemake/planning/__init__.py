"""Recipe and site to plan: processes, nodes, GPUs, ports, commands, points and keys."""

# Machines with no scheduler and no shared file system, for `snakemake --profile ssh`.
cluster: my-lab
hosts: [gpu1, gpu2, gpu3, gpu4]
runtime: docker

# These are paths on each host.
model_folders: [/mnt/models]

# The addresses, interface and RDMA devices in this subnet carry the KV cache.
fabric_subnet: 10.1.0.0/16

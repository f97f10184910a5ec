# Tenants that are not listed may use any back end and any granted host.
tenants:
  acme: eu

regions:
  eu:
    # Policy cannot see where a worker is: list a back end only if all its workers are in the region.
    backends: [firecracker, gvisor]
    host_suffixes: [.eu.example.com]

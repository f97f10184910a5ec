# Tenants that are not listed may use any back end and any granted host.
tenants:
  acme: eu

regions:
  eu:
    # What workers declare: dispatch.region, or a hosted back end's own region.
    places: [eu-west, eu-central]
    host_suffixes: [.eu.example.com]

# Put this under settings.backends in the policy's data.yaml, in place of `routes: []`.
routes:
  # Small, harmless snippets go to whichever is cheapest.
  - when: {harmless: true, max_bytes: 2000, names_backend: false}
    order: [gvisor, e2b, daytona]
    cheapest: true
  # Paying tenants are moving from E2B to gVisor: one execution in ten, so far.
  - when: {tenants: [acme, globex]}
    order: [e2b, gvisor, firecracker]
    weights: {e2b: 90, gvisor: 10}
  # The free tier.
  - order: [gvisor]

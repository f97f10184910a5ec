# Once a tenant has spent this much in a month, its work stays on our own machines.
usd_per_month: 500

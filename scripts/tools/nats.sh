# shellcheck shell=bash
# The stock NATS command, which the end-to-end tests use as a client.
go_install nats github.com/nats-io/natscli/nats@v0.5.0
# The stock server, three of which make the tests' cluster.
go_install nats-server github.com/nats-io/nats-server/v2@v2.15.3

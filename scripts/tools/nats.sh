# shellcheck shell=bash
# The stock NATS command, which the end-to-end tests use as a client.
go_install nats github.com/nats-io/natscli/nats@v0.5.0

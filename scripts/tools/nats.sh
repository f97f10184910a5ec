# shellcheck shell=bash
# The stock NATS command, which the end-to-end tests use as a client.
go_install nats github.com/nats-io/natscli/nats@v0.5.0
# The stock server, at the version in go.mod. Three of them make the tests' cluster.
[ -x "$TOOLS/bin/nats-server" ] ||
	CGO_ENABLED=0 go build -C "$ROOT" -o "$TOOLS/bin/nats-server" github.com/nats-io/nats-server/v2

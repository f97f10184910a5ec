package sluice

import (
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/proto/wire"
)

// APIKey is the option of [nats.Connect] that logs in with an API key. Unlike [nats.Token] alone, it keeps the
// connection's replies from the tenant's other keys.
func APIKey(key string) nats.Option {
	return func(options *nats.Options) error {
		options.Token = key
		options.InboxPrefix = wire.TokenInbox(key)
		return nil
	}
}

package rpc

import (
	"context"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"
)

// Ask sends a message whose reply subject is set, and decodes the answer. It is for a role that must not let the one it
// asks send to its own inbox, where JetStream's replies go.
func Ask(ctx context.Context, conn *nats.Conn, msg *nats.Msg, reply proto.Message) error {
	answers, err := conn.SubscribeSync(msg.Reply)
	if err != nil {
		return err
	}
	defer answers.Unsubscribe() //nolint:errcheck // It fails only once the connection is closed.
	if err := conn.PublishMsg(msg); err != nil {
		return err
	}
	answer, err := answers.NextMsgWithContext(ctx)
	if err != nil {
		return err
	}
	return proto.Unmarshal(answer.Data, reply)
}

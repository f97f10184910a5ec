package httpapi

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// connectHandlers returns a handler for each method in service.proto, by path.
func connectHandlers() map[string]http.Handler {
	options := []connect.HandlerOption{
		connect.WithCodec(verbatim("proto")), connect.WithCodec(verbatim("json")), connect.WithCodec(verbatim("json; charset=utf-8")),
		connect.WithReadMaxBytes(request.MaxBytes),
		connect.WithCompression("gzip", nil, nil), // Compression is off, because a login's allowance counts the bytes that it sends.
	}
	handlers := map[string]http.Handler{}
	service := sluicev1.File_sluice_v1_service_proto.Services().Get(0)
	for i := range service.Methods().Len() {
		method := service.Methods().Get(i)
		path := fmt.Sprintf("/%s/%s", service.FullName(), method.Name())
		operation := strings.ToLower(string(method.Name()))
		if name, ok := strings.CutPrefix(string(method.Name()), "Fs"); ok {
			operation = "fs." + strings.ToLower(name)
		}
		if !method.IsStreamingServer() {
			handlers[path] = connect.NewUnaryHandler(path,
				func(ctx context.Context, r *connect.Request[[]byte]) (*connect.Response[[]byte], error) {
					reply, err := loginOf(ctx).call(ctx, operation, messageOf(r))
					return connect.NewResponse(&reply), err
				}, options...)
			continue
		}
		handlers[path] = connect.NewServerStreamHandler(path,
			func(ctx context.Context, r *connect.Request[[]byte], out *connect.ServerStream[[]byte]) error {
				m := messageOf(r)
				return loginOf(ctx).stream(ctx, operation, m, func(update *sluicev1.Update) error {
					data, err := m.format.Marshal(update)
					if err != nil {
						return err
					}
					return out.Send(&data)
				})
			}, options...)
	}
	return handlers
}

func messageOf(r *connect.Request[[]byte]) message {
	if strings.Contains(strings.ToLower(r.Header().Get("Content-Type")), "json") {
		return message{wire.JSON, *r.Msg}
	}
	return message{wire.Protobuf, *r.Msg}
}

// verbatim is a codec that leaves a message as bytes. In place of Connect's own
// JSON codec, it gives HTTP the same JSON as NATS.
type verbatim string

func (v verbatim) Name() string { return string(v) }

func (verbatim) Marshal(m any) ([]byte, error) {
	switch m := m.(type) {
	case *[]byte:
		return *m, nil
	case proto.Message: // The details of a gRPC error.
		return proto.Marshal(m)
	}
	return nil, fmt.Errorf("cannot encode a %T", m)
}

func (verbatim) Unmarshal(data []byte, m any) error {
	*m.(*[]byte) = bytes.Clone(data)
	return nil
}

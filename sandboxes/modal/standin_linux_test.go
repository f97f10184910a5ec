package modal_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/modal-labs/modal-client/go/proto/modal_proto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

const tokenID, secret = "ak-stand-in", "as-made-up-for-the-stand-in"

// jwt is what both of Modal's services hand out. The SDK reads only its expiry.
var jwt = "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(24*time.Hour).Unix())) + ".signature"

// A service stands in for Modal's control plane, on the SDK's own server stubs.
type service struct {
	pb.UnimplementedModalClientServer
	net.Listener
	fleet *standin.Fleet
	conns sync.Map
	// onCreate, if set, comes between each create and its caller.
	onCreate atomic.Pointer[func(create func() error) error]
}

func newService(t *testing.T) *service {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &service{Listener: listener, fleet: standin.NewFleet(t)}
	server := grpc.NewServer(grpc.UnaryInterceptor(authenticate), grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{
		MinTime: time.Second, PermitWithoutStream: true,
	}))
	pb.RegisterModalClientServer(server, s)
	pb.RegisterTaskCommandRouterServer(server, &router{fleet: s.fleet})
	go server.Serve(s) //nolint:errcheck // it ends with the test
	t.Cleanup(server.Stop)
	return s
}

func (s *service) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if err == nil {
		s.conns.Store(conn, nil)
	}
	return conn, err
}

func (s *service) cut() {
	for conn := range s.conns.Range {
		s.conns.Delete(conn)
		conn.(net.Conn).Close()
	}
}

// authenticate also checks that the token goes to the control plane alone.
func authenticate(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	// The SDK sends some headers twice.
	header := func(name string) string { return cmp.Or(metadata.ValueFromIncomingContext(ctx, name)...) }
	accepted := header("x-modal-token-id") == tokenID && header("x-modal-token-secret") == secret
	if strings.Contains(info.FullMethod, "TaskCommandRouter") {
		accepted = header("authorization") == "Bearer "+jwt && header("x-modal-token-secret") == ""
	}
	if !accepted {
		return nil, status.Errorf(codes.Unauthenticated, "Token %s is not valid", header("x-modal-token-secret"))
	}
	return handle(ctx, request)
}

func (*service) AuthTokenGet(context.Context, *pb.AuthTokenGetRequest) (*pb.AuthTokenGetResponse, error) {
	return pb.AuthTokenGetResponse_builder{Token: jwt}.Build(), nil
}

func (*service) AppGetOrCreate(_ context.Context, r *pb.AppGetOrCreateRequest) (*pb.AppGetOrCreateResponse, error) {
	if r.GetObjectCreationType() != pb.ObjectCreationType_OBJECT_CREATION_TYPE_CREATE_IF_MISSING {
		return nil, status.Error(codes.NotFound, "App not found")
	}
	return pb.AppGetOrCreateResponse_builder{AppId: "ap-" + r.GetAppName()}.Build(), nil
}

func (*service) EnvironmentGetOrCreate(context.Context, *pb.EnvironmentGetOrCreateRequest) (*pb.EnvironmentGetOrCreateResponse, error) {
	return &pb.EnvironmentGetOrCreateResponse{}, nil
}

func (*service) ImageGetOrCreate(_ context.Context, r *pb.ImageGetOrCreateRequest) (*pb.ImageGetOrCreateResponse, error) {
	result := pb.GenericResult_builder{Status: pb.GenericResult_GENERIC_STATUS_SUCCESS}
	if !strings.HasPrefix(r.GetImage().GetDockerfileCommands()[0], "FROM node:") {
		result = pb.GenericResult_builder{Status: pb.GenericResult_GENERIC_STATUS_FAILURE, Exception: "manifest unknown"}
	}
	return pb.ImageGetOrCreateResponse_builder{ImageId: "im-node", Result: result.Build()}.Build(), nil
}

func (*service) ImageFromId(_ context.Context, r *pb.ImageFromIdRequest) (*pb.ImageFromIdResponse, error) { //nolint:revive // the stub's name
	if r.GetImageId() != "im-node" {
		return nil, status.Error(codes.NotFound, "Image not found")
	}
	return pb.ImageFromIdResponse_builder{ImageId: r.GetImageId()}.Build(), nil
}

func tagMap(tags []*pb.SandboxTag) map[string]string {
	m := map[string]string{}
	for _, tag := range tags {
		m[tag.GetTagName()] = tag.GetTagValue()
	}
	return m
}

// SandboxCreateV2 answers before the instance has a task, as for one that is not yet scheduled.
func (s *service) SandboxCreateV2(_ context.Context, r *pb.SandboxCreateV2Request) (*pb.SandboxCreateV2Response, error) {
	definition := r.GetDefinition()
	id := "sb-" + definition.GetName()
	create := func() error {
		if s.fleet.Get(id) != nil {
			return status.Error(codes.AlreadyExists, "A Sandbox with this name exists")
		}
		_, err := s.fleet.Create(standin.Order{
			ID: id, Tags: tagMap(r.GetTags()), Data: r,
			Lifetime: time.Duration(definition.GetTimeoutSecs()) * time.Second, MemoryMB: int(definition.GetResources().GetMemoryMbMax()),
		})
		if err != nil {
			return status.Error(codes.ResourceExhausted, "The workspace has reached its limit of containers")
		}
		return nil
	}
	if hook := s.onCreate.Load(); hook != nil {
		return pb.SandboxCreateV2Response_builder{SandboxId: id}.Build(), (*hook)(create)
	}
	return pb.SandboxCreateV2Response_builder{SandboxId: id}.Build(), create()
}

func (s *service) result(id string) *pb.GenericResult {
	if s.fleet.Get(id) != nil {
		return nil
	}
	return pb.GenericResult_builder{Status: pb.GenericResult_GENERIC_STATUS_TERMINATED}.Build()
}

func (s *service) SandboxGetTaskIdV2(_ context.Context, r *pb.SandboxGetTaskIdRequest) (*pb.SandboxGetTaskIdResponse, error) { //nolint:revive // the stub's name
	if result := s.result(r.GetSandboxId()); result != nil {
		return pb.SandboxGetTaskIdResponse_builder{TaskResult: result}.Build(), nil
	}
	return pb.SandboxGetTaskIdResponse_builder{TaskId: new(r.GetSandboxId())}.Build(), nil
}

// SandboxGetCommandRouterAccess says https, which the SDK demands and then, on loopback, does not use.
func (s *service) SandboxGetCommandRouterAccess(
	context.Context, *pb.SandboxGetCommandRouterAccessRequest,
) (*pb.SandboxGetCommandRouterAccessResponse, error) {
	return pb.SandboxGetCommandRouterAccessResponse_builder{Jwt: jwt, Url: "https://" + s.Addr().String()}.Build(), nil
}

func (s *service) SandboxWaitV2(_ context.Context, r *pb.SandboxWaitRequest) (*pb.SandboxWaitResponse, error) {
	return pb.SandboxWaitResponse_builder{Result: s.result(r.GetSandboxId())}.Build(), nil
}

func (s *service) SandboxTerminateV2(_ context.Context, r *pb.SandboxTerminateRequest) (*pb.SandboxTerminateResponse, error) {
	if !s.fleet.Delete(r.GetSandboxId()) {
		return nil, status.Error(codes.NotFound, "Sandbox not found")
	}
	return &pb.SandboxTerminateResponse{}, nil
}

// SandboxListV2 gives one at a time, newest first.
func (s *service) SandboxListV2(_ context.Context, r *pb.SandboxListRequest) (*pb.SandboxListResponse, error) {
	machines := s.fleet.List()
	slices.SortFunc(machines, func(a, b *standin.Machine) int { return b.Started.Compare(a.Started) })
	for _, m := range machines {
		created := float64(m.Started.UnixMicro()) / 1e6
		if before := r.GetBeforeTimestamp(); (before == 0 || created < before) && m.HasTags(tagMap(r.GetTags())) {
			return pb.SandboxListResponse_builder{
				Sandboxes: []*pb.SandboxInfo{pb.SandboxInfo_builder{Id: m.ID, CreatedAt: created}.Build()},
			}.Build(), nil
		}
	}
	return &pb.SandboxListResponse{}, nil
}

func (s *service) SandboxTagsGetV2(_ context.Context, r *pb.SandboxTagsGetRequest) (*pb.SandboxTagsGetResponse, error) {
	m := s.fleet.Get(r.GetSandboxId())
	if m == nil {
		return nil, status.Error(codes.NotFound, "Sandbox not found")
	}
	var tags []*pb.SandboxTag
	for name, value := range m.Tags {
		tags = append(tags, pb.SandboxTag_builder{TagName: name, TagValue: value}.Build())
	}
	return pb.SandboxTagsGetResponse_builder{Tags: tags}.Build(), nil
}

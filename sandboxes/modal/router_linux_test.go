package modal_test

import (
	"context"
	"sync"

	pb "github.com/modal-labs/modal-client/go/proto/modal_proto"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

// A router stands in for the second of Modal's services, which runs commands.
// A task's id is its instance's.
type router struct {
	pb.UnimplementedTaskCommandRouterServer
	fleet    *standin.Fleet
	starting sync.Mutex
	jobs     sync.Map
}

var errNoTask = status.Error(codes.NotFound, "Task not found")

// TaskExecStart starts nothing for an id that it knows, since the SDK sends it again.
func (s *router) TaskExecStart(_ context.Context, r *pb.TaskExecStartRequest) (*pb.TaskExecStartResponse, error) {
	s.starting.Lock()
	defer s.starting.Unlock()
	m := s.fleet.Get(r.GetTaskId())
	if m == nil {
		return nil, errNoTask
	}
	if _, known := s.jobs.Load(r.GetExecId()); !known {
		job, err := m.Record(standin.Command{Args: r.GetCommandArgs()})
		if err != nil {
			return nil, errNoTask
		}
		s.jobs.Store(r.GetExecId(), job)
	}
	return &pb.TaskExecStartResponse{}, nil
}

func (s *router) job(r interface {
	GetTaskId() string
	GetExecId() string
}) (*standin.Job, error) {
	job, known := s.jobs.Load(r.GetExecId())
	if !known || s.fleet.Get(r.GetTaskId()) == nil {
		return nil, errNoTask
	}
	return job.(*standin.Job), nil
}

func (s *router) TaskExecStdinWrite(_ context.Context, r *pb.TaskExecStdinWriteRequest) (*pb.TaskExecStdinWriteResponse, error) {
	job, err := s.job(r)
	if err != nil {
		return nil, err
	}
	if _, err := job.Feed(int(r.GetOffset()), r.GetData()); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	if r.GetEof() {
		job.Stdin.Close()
	}
	return &pb.TaskExecStdinWriteResponse{}, nil
}

func (s *router) TaskExecStdioRead(r *pb.TaskExecStdioReadRequest, stream grpc.ServerStreamingServer[pb.TaskExecStdioReadResponse]) error {
	job, err := s.job(r)
	if err != nil {
		return err
	}
	wanted, skip := "stdout", int(r.GetOffset())
	if r.GetFileDescriptor() == pb.TaskExecStdioFileDescriptor_TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDERR {
		wanted = "stderr"
	}
	return job.Play(stream.Context(), func(piece standin.Piece) error {
		if piece.Stream != wanted {
			return nil
		}
		skipped := min(skip, len(piece.Data))
		if skip -= skipped; skipped == len(piece.Data) {
			return nil
		}
		return stream.Send(pb.TaskExecStdioReadResponse_builder{Data: piece.Data[skipped:]}.Build())
	})
}

func (s *router) TaskExecWait(_ context.Context, r *pb.TaskExecWaitRequest) (*pb.TaskExecWaitResponse, error) {
	job, err := s.job(r)
	if err != nil {
		return nil, err
	}
	code, signal := job.Wait()
	if signal != 0 {
		return pb.TaskExecWaitResponse_builder{Signal: new(int32(signal))}.Build(), nil
	}
	return pb.TaskExecWaitResponse_builder{Code: new(int32(code))}.Build(), nil
}

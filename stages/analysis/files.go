package analysis

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/nats/rpc"
	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/sessions"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/analysis/analyze"
)

// fileTimeout is as long as a holder waits for the answer.
const fileTimeout = 10 * time.Minute

// ServeFiles analyses single files for the holders of sessions, until stop is called. It decides nothing.
// Each holder has few calls out at once, and shares those between tenants.
func (s *Stage) ServeFiles(log *slog.Logger) (stop func(), err error) {
	open, end := context.WithCancel(context.Background())
	service, err := rpc.Serve(s.Store.Conn, sessions.AnalysisSubject, "analysis", func(msg *nats.Msg) {
		ctx, cancel := context.WithTimeout(open, fileTimeout)
		defer cancel()
		answer, err := s.analyzeFile(ctx, msg.Data)
		if unusable, ok := errors.AsType[analyze.Unusable](err); ok {
			answer = &innerv1.AnalysisAnswer{Failure: unusable.Error()}
		} else if err != nil {
			log.Warn("cannot analyse a session's file", "error", err)
			answer = &innerv1.AnalysisAnswer{Failure: "the analysis stage failed, and the operator's log has the cause"}
		}
		data, err := proto.Marshal(answer)
		if err == nil {
			err = msg.Respond(data)
		}
		if err != nil {
			log.Warn("cannot answer about a session's file", "error", err)
		}
	})
	if err != nil {
		end()
		return nil, err
	}
	return func() {
		end()
		service.Wait()
	}, nil
}

func (s *Stage) analyzeFile(ctx context.Context, data []byte) (*innerv1.AnalysisAnswer, error) {
	call := new(innerv1.AnalysisCall)
	if err := proto.Unmarshal(data, call); err != nil {
		return nil, err
	}
	file := &sluicev1.File{Path: call.Path, Content: &sluicev1.File_Object{Object: call.Object}}
	if call.Object == "" {
		content, err := snappy.Decode(nil, call.Content)
		if err != nil {
			return nil, err
		}
		file.Content = &sluicev1.File_Base64{Base64: content}
	}
	tenant := call.Entry.Tenant
	compiled, err := s.Policies.Get(ctx, call.Entry.Result.PolicyRevision)
	if err != nil {
		return nil, err
	}
	report, err := s.inTurn(ctx, tenant, analyze.Job{
		PluginCache: s.cache, Scanner: compiled.Scanner, Entry: call.Entry,
		Request: &sluicev1.Request{Files: []*sluicev1.File{file}, Command: call.Command},
		Open:    func(object string) (io.Reader, error) { return s.Store.Objects.Read(ctx, tenant, object) },
	})
	if err != nil {
		return nil, err
	}
	analyze.Trim(report.Analysis)
	answer := &innerv1.AnalysisAnswer{Warnings: report.Warnings}
	answer.Analysis, err = json.Marshal(report.Analysis)
	return answer, err
}

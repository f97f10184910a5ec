package template

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/templates"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/gvisor"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

// Limits of a build's sandbox, besides its memory.
const (
	buildDiskMB    = 32 << 10
	buildProcesses = 1024
	buildCalls     = 100_000
	buildTraffic   = 32 << 30
)

// A buildSandbox says how the commands of a Dockerfile are run. A build is the operator's own act, and no tenant's
// execution: the gateway holds it to its grant, and no policy, scan or audit log has a part in it.
type buildSandbox struct {
	config   config.Config
	hosts    []string
	tenant   string
	memoryMB int
	log      io.Writer
}

// A runningBuild is a sandbox with all that was opened for it.
type runningBuild struct {
	sandboxes.Sandbox
	sandboxes.RootExporter
	opened []io.Closer
}

func (b *runningBuild) Close() (err error) {
	for _, part := range slices.Backward(b.opened) {
		err = errors.Join(err, part.Close())
	}
	return err
}

type oneTemplate sandboxes.Template

func (t oneTemplate) Resolve(context.Context, string) (sandboxes.Template, error) {
	return sandboxes.Template(t), nil
}

func (s *buildSandbox) start(ctx context.Context, template sandboxes.Template) (_ templates.BuildSandbox, env []string, err error) {
	b := new(runningBuild)
	defer func() {
		if err != nil {
			err = errors.Join(err, b.Close())
		}
	}()
	gateway, err := s.openGateway(ctx)
	if err != nil {
		return nil, nil, err
	}
	b.opened = append(b.opened, gateway)

	c := s.config.Dispatch
	backend, err := gvisor.New(gvisor.Config{StateDir: c.StateDir, Agent: c.Agent, Runsc: c.Runsc, Templates: oneTemplate(template)})
	if err != nil {
		return nil, nil, err
	}
	b.opened = append(b.opened, backend)

	limits := sandboxes.Limits{
		MemoryMB: s.memoryMB, CPUs: float64(runtime.NumCPU()), Processes: buildProcesses, DiskMB: buildDiskMB, AllowSoft: true,
	}
	spec := sandboxes.Spec{Template: template.Name, Root: true, Egress: gateway.Serve, Limits: backend.Info().FitDisk(limits)}
	if b.Sandbox, err = backend.Start(ctx, spec); err != nil {
		return nil, nil, err
	}
	b.opened = append(b.opened, b.Sandbox)

	var exports bool
	if b.RootExporter, exports = b.Sandbox.(sandboxes.RootExporter); !exports {
		return nil, nil, sandboxes.ErrUnsupported
	}
	for _, file := range gateway.Files() {
		if err := b.WriteFile(ctx, file.Path, 0o644, bytes.NewReader(file.Content)); err != nil {
			return nil, nil, err
		}
	}
	// These two send a request's packages to its home folder, which is no part of a template.
	return b, slices.DeleteFunc(gateway.Env(), func(pair string) bool {
		return strings.HasPrefix(pair, "npm_config_prefix=") || strings.HasPrefix(pair, "PYTHONPATH=")
	}), nil
}

func (s *buildSandbox) openGateway(ctx context.Context) (*egress.Session, error) {
	gateway, err := egress.New(s.config.Access, egress.Options{})
	if err != nil {
		return nil, err
	}
	grant := egress.Grant{Packages: true, MaxCalls: buildCalls, MaxBytes: buildTraffic}
	for _, host := range s.hosts {
		grant.Hosts = append(grant.Hosts, egress.Host{Pattern: host})
	}
	var said sync.Map
	return gateway.Open(ctx, egress.Execution{
		Tenant: s.tenant, ID: "template-build", Grant: grant,
		Judge:    func(context.Context, access.Call) ([]string, error) { return nil, nil },
		Inspect:  func(context.Context, string, string, io.Reader) (egress.Verdict, error) { return egress.Verdict{}, nil },
		Announce: func(egress.Record) error { return nil },
		OnSecret: func(string, string) {}, // An index's token stays in the gateway, and no secret is granted.
		Record: func(record egress.Record) {
			if record.Allowed || record.Credential != nil {
				return
			}
			if _, before := said.LoadOrStore(record.Call.Host, true); before {
				return
			}
			reason := record.Reason
			if record.Rule == egress.RuleGrant {
				reason = "name it with --network, or as an index under packages in the file that --config names"
			}
			fmt.Fprintf(s.log, "warning: the gateway refused %s: %s\n", plain(record.Call.Host), plain(reason))
		},
	})
}

// A lockedWriter takes a command's two streams and the gateway's warnings.
type lockedWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (w *lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(p)
}

package compare

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/nats/rpc"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/policies"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

// refill is how long a pool is given to replace the sandbox that a run took.
const refill = 500 * time.Millisecond

// benchPolicy replaces two files of the default bundle: any back end and any
// repository may be used, since only these workloads can be sent.
var benchPolicy = policies.Bundle{
	"backends.rego": []byte("package sluice.placement\n\nbackends contains {\"name\": backend.name} if some backend in input.backends\n"),
	"access.rego": []byte(
		"package sluice.admission\n\nrepositories contains {\"url\": input.request.repo.url} if input.request.repo.url != \"\"\n"),
}

// A bench is what the measurements of all back ends share.
type bench struct {
	Plan
	dir string
	// noRepository says why there is nothing to clone.
	noRepository error
	stopGit      func()
}

func newBench(ctx context.Context, plan Plan) (_ *bench, err error) {
	b := &bench{Plan: plan, stopGit: func() {}}
	if b.dir, err = os.MkdirTemp("", "sluice-compare-"); err != nil {
		return nil, err
	}
	bundle := policies.Default()
	err = os.Mkdir(filepath.Join(b.dir, "policy"), 0o700)
	for name, content := range bundle {
		if replaced, ok := benchPolicy[name]; ok {
			content = replaced
		}
		if matched, _ := filepath.Match("*_test.rego", name); !matched {
			err = errors.Join(err, os.WriteFile(filepath.Join(b.dir, "policy", name), content, 0o600))
		}
	}
	if err != nil {
		b.close()
		return nil, err
	}
	if b.Repository == "" {
		var credential egress.GitCredential
		credential, b.stopGit, b.noRepository = serveRepository(ctx, b.dir)
		if b.noRepository == nil {
			b.Repository = credential.URL
			b.Config.Access.Git.Credentials = []egress.GitCredential{credential}
		}
	}
	// Whoever can read the configuration needs no login to act as one of its tenants.
	b.Config.Tenants, b.Config.Operators = map[string]config.Tenant{b.Tenant: {}}, nil
	b.Config.Dispatch.Slots = b.Concurrency
	b.Config.Dispatch.WorkerWait = config.Duration(timeout)
	return b, nil
}

func (b *bench) close() {
	b.stopGit()
	_ = os.RemoveAll(b.dir)
}

// measure fills in a column. All but the warm start is measured with no pool.
func (b *bench) measure(ctx context.Context, column *Column) error {
	err := b.with(ctx, column, config.Pool{}, func(r rig) error {
		b.Progress(column.Name, "a first run")
		if _, _, err := r.run(ctx, &sluice.Request{Language: "python", Code: emptyProgram}); err != nil {
			return err
		}
		for _, w := range workloads {
			if w.key != warmStart {
				r.sample(ctx, w, 0)
			}
		}
		r.burst(ctx)
		r.tryFeatures(ctx)
		return nil
	})
	if err != nil || hosted(column.backend) {
		return err
	}
	return b.with(ctx, column, config.Pool{
		Min: b.Runs + 1, Max: b.Runs + 1, Languages: []string{"python"}, Template: b.Template,
	}, func(r rig) error {
		r.awaitPool(ctx)
		r.sample(ctx, workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.key == warmStart })], refill)
		return nil
	})
}

// A rig is a running server with one back end.
type rig struct {
	*bench
	column *Column
	client *sluice.Client
}

func (b *bench) with(ctx context.Context, column *Column, pool config.Pool, use func(rig) error) error {
	settings := b.Config
	settings.Dispatch.Backends, settings.Dispatch.Pool = []string{column.backend}, pool
	own, err := server.Start(ctx, server.Options{
		Config: settings, Stages: broker.Stages, PolicyDir: filepath.Join(b.dir, "policy"), Private: true, Log: b.Log,
	})
	if err != nil {
		return err
	}
	defer own.Close()
	if column.Declared, err = declared(ctx, own); err != nil {
		return err
	}
	conn, err := own.Embedded().Connect(rpc.Anonymous)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(rig{b, column, sluice.New(conn, b.Tenant)})
}

func declared(ctx context.Context, own *server.Server) (store.Backend, error) {
	conn, err := own.Embedded().Connect(broker.Owner)
	if err != nil {
		return store.Backend{}, err
	}
	defer conn.Close()
	st, err := store.Open(ctx, conn)
	if err != nil {
		return store.Backend{}, err
	}
	defer st.Close()
	return st.Workers.Backends()[0], nil
}

// run returns an error unless the request succeeds.
func (r rig) run(ctx context.Context, request *sluice.Request) (*sluice.Result, time.Duration, error) {
	request.Template = r.Template
	began := time.Now()
	result, err := r.client.Run(ctx, request)
	switch {
	case ctx.Err() != nil && request.Id != "":
		_, _ = r.client.Cancel(context.WithoutCancel(ctx), request.Id) // Otherwise closing would wait for it.
		return nil, 0, context.Cause(ctx)
	case err != nil:
		return nil, 0, err
	case len(result.Reasons) > 0:
		return nil, 0, errors.New(result.Reasons[0].Message)
	case result.Status != sluicev1.Status_STATUS_SUCCEEDED:
		return nil, 0, fmt.Errorf("it ended as %s: %.200s", result.Status.Name(), result.Stderr)
	}
	return result, time.Since(began), nil
}

func (r rig) sample(ctx context.Context, w workload, pause time.Duration) {
	r.Progress(r.column.Name, w.title)
	figure := &Figure{Unit: "ms"}
	r.column.Figures[w.key] = figure
	if w.key == gitClone && r.noRepository != nil {
		figure.Problem = r.noRepository.Error()
		return
	}
	var values, held []float64
	for range r.Runs {
		time.Sleep(pause)
		request := &sluice.Request{Language: "python", Code: w.code}
		if w.key == gitClone {
			request.Repo = &sluicev1.Repo{Url: r.Repository}
		}
		var value float64
		result, waited, err := r.run(ctx, request)
		if err == nil {
			value, err = w.read(result, waited)
		}
		if err != nil {
			figure.Problem = err.Error()
			return
		}
		values, held = append(values, value), append(held, result.Usage.GetWallSeconds())
	}
	figure.Median = median(values)
	figure.Min = slices.Min(values)
	figure.Max = slices.Max(values)
	if w.key == coldStart {
		r.column.held = median(held)
	}
}

// awaitPool returns once a run has had a warm start, or after several cold ones.
func (r rig) awaitPool(ctx context.Context) {
	for range 20 {
		time.Sleep(refill)
		if result, _, err := r.run(ctx, &sluice.Request{Language: "python", Code: emptyProgram}); err != nil || result.Warm {
			return
		}
	}
}

// burst measures how many empty programs finish in a second, with several callers at once.
func (r rig) burst(ctx context.Context) {
	r.Progress(r.column.Name, "Concurrency")
	figure := &Figure{Unit: "per second"}
	r.column.Figures[throughput] = figure
	callers, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for range r.Concurrency {
		callers.Go(func() (err error) {
			for round := 0; round < burstRounds && err == nil; round++ {
				_, _, err = r.run(ctx, &sluice.Request{Language: "python", Code: emptyProgram})
			}
			return err
		})
	}
	if err := callers.Wait(); err != nil {
		figure.Problem = err.Error()
		return
	}
	rate := float64(burstRounds*r.Concurrency) / time.Since(began).Seconds()
	figure.Median, figure.Min, figure.Max = rate, rate, rate
}

func (r rig) tryFeatures(ctx context.Context) {
	r.Progress(r.column.Name, "Features")
	for _, f := range features {
		session := ""
		if len(f.turns) > 1 {
			session = f.key
		}
		for _, code := range f.turns {
			result, _, err := r.run(ctx, &sluice.Request{Language: f.language, Code: code, Session: session})
			r.column.Works[f.key] = err == nil && result.Stdout == "42\n"
		}
		if session != "" {
			_, _ = r.client.CloseSession(ctx, session) // If this fails, the session ends with the server.
		}
	}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

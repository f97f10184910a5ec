package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/pipeline"
	"github.com/sluice-run/sluice/plugins/scripts"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// requestFlags are the flags that make a request. They are laid over --request.
type requestFlags struct {
	fields                sluicev1.Request
	repo                  sluicev1.Repo
	file, timeout, memory string
	files, env, labels    []string
	volumes               []string
	noStdin               bool
	// sources says where each file of --file was read, by its path in the sandbox.
	sources map[string]string
}

func (f *requestFlags) addFlags(flags *pflag.FlagSet) {
	r := &f.fields
	flags.StringVarP(&r.Code, "code", "c", "", "the program's source")
	flags.StringVar(&f.file, "request", "", "a `FILE` with the request as JSON, or - for standard input")
	flags.StringVarP(&r.Language, "lang", "l", "", "python, javascript, typescript or bash (default: from FILE, or python)")
	flags.StringArrayVarP(&f.files, "file", "f", nil, "send a file or folder: `PATH`, or NAME=PATH to rename it")
	flags.StringArrayVar(&f.volumes, "volume", nil, "attach a volume: `NAME[:PATH][:rw]` (default: read-only, under its name)")
	flags.StringArrayVar(&r.Artifacts, "artifact", nil, "bring back the files that match a `GLOB`")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable: `NAME=VALUE`")
	flags.BoolVarP(&f.noStdin, "no-stdin", "n", false, "do not read standard input")
	flags.StringVar(&f.timeout, "timeout", "", "a `DURATION` such as 30s or 2m (default 60s)")
	flags.StringVar(&f.memory, "memory", "", "a `SIZE` in MB, or such as 2g (default 1024)")
	flags.Float64Var(&r.Cpus, "cpus", 0, "how many CPUs (default 1)")
	flags.StringVar(&r.Backend, "backend", "", "local, gvisor, docker, firecracker or a hosted one (default: as policy routes it)")
	flags.StringVar(&r.Template, "template", "", "the environment's `NAME`")
	flags.BoolVar(&r.Root, "root", false, "allow sudo, and make the root file system writable")
	flags.StringVar(&r.Login, "login", "", "the `NAME` of the programs' user and of their home folder (default sandbox)")
	flags.StringArrayVar(&r.Network, "network", nil, "ask to reach a `HOST`")
	flags.StringArrayVar(&r.Secrets, "secret", nil, "ask for the secret of this `NAME`")
	flags.StringArrayVar(&r.Packages, "package", nil, "install a `PACKAGE` first: a name, or pip:NAME, npm:NAME or apt:NAME")
	flags.StringVar(&f.repo.Url, "repo", "", "check out the repository at `URL`")
	flags.StringVar(&f.repo.Path, "repo-path", "", "the `FOLDER` of the workspace to check out into (default: the workspace)")
	flags.StringVar(&f.repo.Ref, "ref", "", "the branch, tag or commit to check out")
	flags.Int32Var(&f.repo.Depth, "depth", 0, "fetch only the last `N` commits")
	flags.StringVar(&f.repo.Push, "push", "", "the `BRANCH` that the program may push")
	flags.StringVar(&r.Id, "id", "", "an idempotency key")
	flags.StringVar(&r.User, "user", "", "whom the run is for")
	flags.StringArrayVar(&f.labels, "label", nil, "attribute the run: `NAME=VALUE`")
	flags.BoolVar(&r.Retry, "retry", false, "start again if the run is lost half-way")
}

// A malformedError is a request that the server would answer with `invalid`.
type malformedError struct{ error }

func (e *malformedError) result() *sluice.Result {
	return &sluice.Result{
		Status:   sluicev1.Status_STATUS_INVALID,
		ExitCode: -1,
		Reasons:  []*sluicev1.Reason{pipeline.Reason(pipeline.StepAdmission, "invalid", "%v", e.error)},
	}
}

// request builds all of the request but its --file flags. The arguments are a
// command if they came after "--", and otherwise a file and its arguments.
func (f *requestFlags) request(cmd *cobra.Command, args []string, isCommand bool, out *printer) (r *sluice.Request, err error) {
	r = new(sluice.Request)
	if f.file != "" {
		text, err := readInput(cmd, f.file, request.MaxBytes)
		if err != nil {
			return nil, err
		}
		if err := wire.JSON.Unmarshal(text, r); err != nil {
			return nil, &malformedError{fmt.Errorf("%s: %w", f.file, err)}
		}
	}
	if err := f.complete(); err != nil {
		return nil, err
	}
	proto.Merge(r, &f.fields)
	usesStdin := f.file == "-"
	switch {
	case r.Code != "" || len(r.Command) > 0:
		r.Args = append(r.Args, args...)
	case isCommand:
		r.Command = args
	case len(args) > 0:
		code, err := readInput(cmd, args[0], request.MaxBytes)
		if err != nil {
			return nil, err
		}
		code = scripts.Normalize(code)
		if len(code) == 0 {
			return nil, &malformedError{fmt.Errorf("%s is empty", args[0])}
		}
		r.Code, r.Args, usesStdin = string(code), append(r.Args, args[1:]...), args[0] == "-"
		r.Language = cmp.Or(r.Language, scripts.DetectLanguage(args[0], code), strings.TrimPrefix(filepath.Ext(args[0]), "."))
		if r.Language == "" && !usesStdin {
			return nil, fmt.Errorf("cannot tell the language of %s: give --lang", args[0])
		}
	case f.file == "" && r.Session == "" && !cmd.Flags().Changed("code"):
		return nil, errors.New("nothing to run: give a FILE, -c CODE, --request FILE or -- COMMAND")
	}
	if !utf8.ValidString(r.Code) {
		return nil, &malformedError{errors.New("code is not UTF-8 text: save it as UTF-8")}
	}
	if r.Shell != "" && r.Code != "" && f.file == "" {
		r.Language = cmp.Or(r.Language, "bash")
	}
	if (r.Code != "" || r.Restart && r.Shell == "") && f.file == "" {
		r.Language = cmp.Or(r.Language, "python")
	}
	if !f.noStdin && !hasOpenInput(r) && !usesStdin && f.file == "" && (r.Code != "" || len(r.Command) > 0) {
		err = takeStdin(cmd, r, out)
	}
	return r, err
}

// complete turns the flags that are text into fields.
func (f *requestFlags) complete() (err error) {
	r := &f.fields
	if f.timeout != "" {
		parsed := new(sluice.Request)
		if err := wire.JSON.Unmarshal(fmt.Appendf(nil, `{"timeout":%q}`, f.timeout), parsed); err != nil {
			return fmt.Errorf("--%w", err)
		}
		r.Timeout = parsed.Timeout
	}
	if f.memory != "" {
		if r.MemoryMb, err = megabytes(f.memory); err != nil {
			return err
		}
	}
	if proto.Size(&f.repo) > 0 {
		r.Repo = &f.repo
	}
	if r.Volumes, err = parseMounts(f.volumes); err != nil {
		return err
	}
	if r.Env, err = pairs("--env", f.env); err != nil {
		return err
	}
	r.Labels, err = pairs("--label", f.labels)
	return err
}

func megabytes(text string) (int32, error) {
	number := strings.TrimRight(strings.ToLower(text), "mgib ")
	size, err := strconv.ParseFloat(number, 64)
	switch unit := strings.TrimSpace(strings.ToLower(text)[len(number):]); unit {
	case "g", "gb", "gi", "gib":
		size *= 1024
	case "", "m", "mb", "mi", "mib":
	default:
		size = 0
	}
	if err != nil || !(size >= 1 && size < 1<<31) {
		return 0, fmt.Errorf("--memory must be a number of MB, or a size such as 512m or 2g, not %q", text)
	}
	return int32(size), nil
}

func pairs(flag string, given []string) (map[string]string, error) {
	all := map[string]string{}
	for _, pair := range given {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("%s %q: write it as NAME=VALUE", flag, pair)
		}
		all[name] = value
	}
	return all, nil
}

// readInput reads a file, or standard input if the name is "-".
func readInput(cmd *cobra.Command, name string, limit int64) ([]byte, error) {
	input := cmd.InOrStdin()
	if name == "-" {
		name = "standard input"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	// Reading cannot be interrupted, so a signal leaves it behind.
	type outcome struct {
		data []byte
		err  error
	}
	read := make(chan outcome, 1)
	go func() {
		data, err := io.ReadAll(io.LimitReader(input, limit+1))
		read <- outcome{data, err}
	}()
	select {
	case <-cmd.Context().Done():
		return nil, cmd.Context().Err()
	case got := <-read:
		if int64(len(got.data)) > limit {
			return nil, &malformedError{fmt.Errorf("%s is larger than the limit of %d bytes: send large data with --file", name, limit)}
		}
		return got.data, got.err
	}
}

// hasStdin reports whether standard input is meant for the program. A socket is what
// Node gives a child for a pipe, but also what a service inherits and never hears from.
func hasStdin() bool {
	info, err := os.Stdin.Stat()
	if err == nil && info.Mode().Type() == fs.ModeSocket {
		const patienceMS = 100
		ready, _ := unix.Poll([]unix.PollFd{{Events: unix.POLLIN}}, patienceMS)
		return ready > 0
	}
	return err == nil && info.Mode().Type()&^fs.ModeNamedPipe == 0
}

func takeStdin(cmd *cobra.Command, r *sluice.Request, out *printer) error {
	if !hasStdin() {
		return nil
	}
	hint := time.AfterFunc(3*time.Second, func() { out.remark("waiting for the end of standard input; --no-stdin skips it") })
	defer hint.Stop()
	data, err := readInput(cmd, "-", request.MaxInline)
	if utf8.Valid(data) {
		r.Stdin = string(data)
	} else {
		r.StdinBase64 = data
	}
	return err
}

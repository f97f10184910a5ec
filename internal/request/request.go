// Package request validates a request and brings it to the one form that is
// stored, judged and run. Its errors name the field and the limit, and are safe
// to show. It knows no NATS and no stage.
package request

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/internal/suggest"
	"github.com/sluice-run/sluice/plugins/scripts"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// Limits of a request.
const (
	MaxBytes = 6 << 20
	// MaxInline bounds stdin, and all inline files together.
	MaxInline = 4 << 20
	// MaxObject bounds one upload.
	MaxObject = 1 << 30

	maxCode      = 1 << 20
	maxFiles     = 1000
	maxArguments = 1000
	maxArgument  = 100 << 10
	maxList      = 100
	maxName      = 256
	minMemoryMB  = 32
	minCPUs      = 0.05
)

// Backends are the names that the contract gives to back ends.
var Backends = []string{"local", "docker", "gvisor", "firecracker", "e2b", "daytona", "modal", "vercel", "cloudflare"}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// CheckName checks an id, or any other name that becomes part of a subject.
func CheckName(field, name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf(`%s must be 1 to 128 letters, digits, "-" and "_", not %s`, field, suggest.Quote(name))
	}
	return nil
}

// Languages returns the languages of a template, and "" stands for the default one.
type Languages func(template string) ([]sandboxes.Language, error)

// Normalize checks a request and changes it in place: defaults are filled in,
// names made canonical, and code cleared of a byte-order mark and CRLF. Files keep every byte.
func Normalize(r *sluicev1.Request, languages Languages) error {
	if r.Id != "" {
		if err := CheckName("id", r.Id); err != nil {
			return err
		}
	}
	if r.Backend = strings.ToLower(r.Backend); r.Backend != "" && !slices.Contains(Backends, r.Backend) {
		return fmt.Errorf("backend: there is no %s: %s", suggest.Quote(r.Backend), suggest.Hint(r.Backend, Backends))
	}
	if err := program(r, languages); err != nil {
		return err
	}
	for _, check := range []func(*sluicev1.Request) error{turn, terms, process, running, kernel, login, resources, files, artifacts, checkAccess, volumes, claims} {
		if err := check(r); err != nil {
			return err
		}
	}
	return nil
}

// Digest identifies a normalised request, whatever its id. Each file counts with the mode that it has when it is new.
func Digest(r *sluicev1.Request) string {
	r = proto.CloneOf(r)
	r.Id = ""
	for _, file := range r.Files {
		mode, _ := Mode(file)
		file.Mode, file.DefaultMode = uint32(mode), 0
	}
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(r) // It has been validated.
	return fmt.Sprintf("sha256:%x", sha256.Sum256(data))
}

func program(r *sluicev1.Request, languages Languages) error {
	known, err := languages(r.Template)
	if err != nil {
		return fmt.Errorf("template: %w", err)
	}
	var names []string
	wanted := strings.ToLower(strings.TrimSpace(r.Language))
	for _, language := range known {
		if !slices.Contains(names, language.Name) {
			names = append(names, language.Name)
		}
		if slices.Contains(language.Aliases, wanted) {
			wanted = language.Name
		}
	}
	switch {
	case r.Code == "" && len(r.Command) == 0 && r.Session == "" && len(r.Volumes) == 0:
		return errors.New("code or command is required")
	case r.Code != "" && len(r.Command) > 0:
		return errors.New("code and command are both given: give one")
	case r.Code != "" && wanted == "":
		return fmt.Errorf("language is required with code: %s", suggest.Hint("", names))
	case wanted != "" && !slices.Contains(names, wanted):
		return fmt.Errorf("language: there is no %s: %s", suggest.Quote(r.Language), suggest.Hint(wanted, names))
	case len(r.Command) > 0 && r.Command[0] == "":
		return errors.New("command[0] is empty: it must name the program")
	}
	r.Language, r.Code = wanted, string(scripts.Normalize([]byte(r.Code)))
	return size("code", len(r.Code), maxCode)
}

func process(r *sluicev1.Request) error {
	if r.Stdin != "" && len(r.StdinBase64) > 0 {
		return errors.New("stdin and stdin_base64 are both given: give one")
	}
	if err := cmp.Or(
		size("stdin", len(r.Stdin)+len(r.StdinBase64), MaxInline),
		texts("command", r.Command, maxArguments, maxArgument),
		texts("args", r.Args, maxArguments, maxArgument),
		count("env", len(r.Env), maxArguments),
	); err != nil {
		return err
	}
	total := len(strings.Join(r.Command, "")) + len(strings.Join(r.Args, ""))
	for name, value := range r.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return fmt.Errorf("env: %s cannot be the name of a variable", suggest.Quote(name))
		}
		if err := text("env["+suggest.Quote(name)+"]", name+value, maxArgument); err != nil {
			return err
		}
		total += len(name) + len(value)
	}
	return size("command, args and env together", total, 512<<10)
}

func resources(r *sluicev1.Request) error {
	if r.Timeout == nil && Lasts(r) {
		r.Timeout = durationpb.New(time.Hour)
	} else if r.Timeout == nil {
		r.Timeout = durationpb.New(time.Minute)
	}
	r.MemoryMb, r.Cpus = cmp.Or(r.MemoryMb, 1024), cmp.Or(r.Cpus, 1)
	switch {
	case r.Timeout.AsDuration() < time.Millisecond:
		return fmt.Errorf("timeout is %s, and the least is 1ms", r.Timeout.AsDuration())
	case r.MemoryMb < minMemoryMB:
		return fmt.Errorf("memory_mb is %d, and the least is %d", r.MemoryMb, minMemoryMB)
	case !(r.Cpus >= minCPUs) || math.IsInf(r.Cpus, 0):
		return fmt.Errorf("cpus is %v, and must be a number from %v", r.Cpus, minCPUs)
	}
	return nil
}

func claims(r *sluicev1.Request) error {
	const maxLabels = 32
	for key, value := range r.Labels {
		if key == "" {
			return errors.New("labels: a label has no name")
		}
		if err := cmp.Or(text("labels: a name", key, 64), text("labels["+suggest.Quote(key)+"]", value, maxName)); err != nil {
			return err
		}
	}
	return cmp.Or(text("user", r.User, maxName), count("labels", len(r.Labels), maxLabels))
}

func size(field string, got, limit int) error {
	if got > limit {
		return fmt.Errorf("%s is %d bytes, and the limit is %d", field, got, limit)
	}
	return nil
}

func count(field string, got, limit int) error {
	if got > limit {
		return fmt.Errorf("%s has %d items, and the limit is %d", field, got, limit)
	}
	return nil
}

func text(field, value string, limit int) error {
	if strings.Contains(value, "\x00") {
		return fmt.Errorf("%s holds a NUL byte", field)
	}
	return size(field, len(value), limit)
}

func texts(field string, values []string, most, limit int) error {
	if err := count(field, len(values), most); err != nil {
		return err
	}
	for i, value := range values {
		if err := text(fmt.Sprintf("%s[%d]", field, i), value, limit); err != nil {
			return err
		}
	}
	return nil
}

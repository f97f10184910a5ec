package main

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// A body is a JSON object.
type body = map[string]any

// A rule says whether a field may have a value.
type rule func(any) bool

// fields are an object's rules. A name that ends in "?" may be left out, and one
// that is not listed may not be sent, which also keeps deprecated ones out.
type fields map[string]rule

// A phase is what a machine is doing.
type phase string

const (
	fresh      phase = "fresh"
	configured phase = "configured"
	running    phase = "running"
	paused     phase = "paused"
)

type route struct {
	during []phase
	fields fields
}

var beforeBoot = []phase{fresh, configured}

// routes holds the calls that Sluice has a use for. There is none that adds a
// network device or the metadata service.
var routes = map[string]route{
	"PUT /machine-config": {beforeBoot, fields{
		"vcpu_count": whole(1, 32), "mem_size_mib": whole(1, math.MaxInt32),
		"smt?": boolean, "track_dirty_pages?": boolean, "huge_pages?": oneOf("None", "2M"),
	}},
	"PUT /boot-source": {beforeBoot, fields{"kernel_image_path": text, "initrd_path?": text, "boot_args?": text}},
	"PUT /drives/*": {beforeBoot, fields{
		"drive_id": text, "is_root_device": boolean, "is_read_only": boolean, "path_on_host": text,
		"cache_type?": oneOf("Unsafe", "Writeback"), "io_engine?": oneOf("Sync", "Async"),
	}},
	"PUT /vsock":   {beforeBoot, fields{"guest_cid": whole(3, math.MaxUint32), "uds_path": text}},
	"PUT /actions": {[]phase{configured}, fields{"action_type": oneOf("InstanceStart")}},
	"PATCH /vm":    {[]phase{running, paused}, fields{"state": oneOf("Paused", "Resumed")}},
	"PUT /snapshot/create": {[]phase{paused}, fields{
		"snapshot_path": text, "mem_file_path": text, "snapshot_type?": oneOf("Full", "Diff"),
	}},
	"PUT /snapshot/load": {[]phase{fresh}, fields{
		"snapshot_path": text, "resume_vm?": boolean, "track_dirty_pages?": boolean, "clock_realtime?": boolean,
		"mem_backend": func(value any) bool {
			backend, ok := value.(body)
			return ok && fields{"backend_type": oneOf("File", "Uffd"), "backend_path": text}.check(backend) == nil
		},
	}},
}

// checkCall returns the name of a call's route, if the call is allowed now.
func checkCall(method, path string, now phase, b body) (string, error) {
	name := method + " " + path
	if id, ok := strings.CutPrefix(name, "PUT /drives/"); ok {
		if name = "PUT /drives/*"; b["drive_id"] != id {
			return "", fmt.Errorf("the path names drive %q and the body %v", id, b["drive_id"])
		}
	}
	r, ok := routes[name]
	if !ok {
		return "", fmt.Errorf("no route %s", name)
	}
	if !slices.Contains(r.during, now) {
		return "", fmt.Errorf("%s is not allowed while the machine is %s", name, now)
	}
	return name, r.fields.check(b)
}

func (f fields) check(b body) error {
	for name := range f {
		if _, sent := b[name]; !sent && !strings.HasSuffix(name, "?") {
			return fmt.Errorf("%s is missing", name)
		}
	}
	for name, value := range b {
		allows := f[name]
		if allows == nil {
			allows = f[name+"?"]
		}
		if allows == nil || !allows(value) {
			return fmt.Errorf("%s cannot be %v", name, value)
		}
	}
	return nil
}

func text(value any) bool {
	s, ok := value.(string)
	return ok && s != ""
}

func boolean(value any) bool {
	_, ok := value.(bool)
	return ok
}

func whole(least, most float64) rule {
	return func(value any) bool {
		n, ok := value.(float64)
		return ok && n == math.Trunc(n) && least <= n && n <= most
	}
}

func oneOf(words ...any) rule {
	return func(value any) bool { return text(value) && slices.Contains(words, value) }
}

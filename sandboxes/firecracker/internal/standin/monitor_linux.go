package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// A monitor serves the API. Its exported fields are what a snapshot holds.
type monitor struct {
	mu    sync.Mutex
	user  uint32
	phase phase

	Machine, Boot, Vsock body
	Drives               map[string]body
}

func (m *monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var b body
	err := json.NewDecoder(r.Body).Decode(&b)
	if err == nil {
		err = m.call(r.Method, r.URL.Path, b)
	}
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
		_ = json.NewEncoder(w).Encode(body{"fault_message": err.Error()})
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (m *monitor) call(method, path string, b body) error {
	route, err := checkCall(method, path, cmp.Or(m.phase, fresh), b)
	if err != nil {
		return err
	}
	m.phase = cmp.Or(m.phase, configured)
	switch route {
	case "PUT /machine-config":
		m.Machine = b
	case "PUT /boot-source":
		m.Boot = b
		return errors.Join(m.access(b["kernel_image_path"], false), m.access(b["initrd_path"], false))
	case "PUT /drives/*":
		m.Drives[path] = b
	case "PUT /vsock":
		m.Vsock = b
	case "PUT /actions":
		return m.start()
	case "PATCH /vm":
		m.phase = map[any]phase{"Paused": paused, "Resumed": running}[b["state"]]
	case "PUT /snapshot/create":
		return m.save(inJail(b["snapshot_path"]), inJail(b["mem_file_path"]))
	case "PUT /snapshot/load":
		err := errors.Join(m.access(b["snapshot_path"], false), m.access(b["mem_backend"].(body)["backend_path"], false))
		if err != nil || b["resume_vm"] != true {
			return cmp.Or(err, errors.New("the machine would stay paused"))
		}
		return m.load(inJail(b["snapshot_path"]))
	}
	return nil
}

// access checks that the jail's user can use a file, and could not change one
// that it should only read.
func (m *monitor) access(path any, write bool) error {
	info, err := os.Lstat(inJail(path))
	if err != nil {
		return err
	}
	owns, rights := info.Sys().(*syscall.Stat_t).Uid == m.user, info.Mode().Perm()
	if owns {
		rights >>= 6
	}
	if !info.Mode().IsRegular() || rights&4 == 0 || (owns || rights&2 != 0) != write {
		return fmt.Errorf("%s has the wrong owner or mode (%v) for the jail's user", path, info.Mode())
	}
	return nil
}

func (m *monitor) save(state, memory string) error {
	settings, err := json.Marshal(m)
	return errors.Join(err, os.WriteFile(state, settings, 0o600), os.WriteFile(memory, nil, 0o600),
		os.Chown(state, int(m.user), -1), os.Chown(memory, int(m.user), -1))
}

func (m *monitor) load(state string) error {
	settings, err := os.ReadFile(state)
	if err = errors.Join(err, json.Unmarshal(settings, m)); err != nil {
		return err
	}
	// A jail that resumes holds no kernel, so this takes the back end's own.
	for _, field := range []string{"kernel_image_path", "initrd_path"} {
		file := inJail(m.Boot[field])
		if err := os.Link(filepath.Join("..", "..", "..", file), file); err != nil {
			return err
		}
	}
	return m.start()
}

// start boots the QEMU machine that is most like Firecracker's: virtio over MMIO,
// described by ACPI. Its clock starts in 2001, so a guest has to be told the time.
func (m *monitor) start() error {
	if m.Machine == nil || m.Boot == nil || m.Vsock == nil {
		return errors.New("the machine is not set up")
	}
	// Emulation cannot keep time well enough for the kernel to measure the clock.
	args := "tsc_early_khz=2000000 tsc=reliable no_timer_check "
	args += strings.Replace(m.Boot["boot_args"].(string), "reboot=k", "reboot=t", 1)
	qemu := []string{
		"-M", "microvm,acpi=on,memory-backend=ram", "-accel", "tcg,tb-size=32", "-cpu", "max", "-rtc", "base=2001-01-01",
		"-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio", "-global", "virtio-mmio.force-legacy=false",
		"-smp", fmt.Sprint(m.Machine["vcpu_count"]),
		"-object", fmt.Sprintf("memory-backend-memfd,id=ram,share=on,size=%.0fM", m.Machine["mem_size_mib"]),
		"-kernel", inJail(m.Boot["kernel_image_path"]), "-initrd", inJail(m.Boot["initrd_path"]), "-append", args,
		"-chardev", "socket,id=vsock,path=vhost.sock", "-device", "vhost-user-vsock-device,chardev=vsock",
	}
	for _, d := range m.Drives {
		if err := m.access(d["path_on_host"], d["is_read_only"] == false); err != nil {
			return err
		}
		qemu = append(qemu,
			"-drive", fmt.Sprintf("if=none,format=raw,cache=unsafe,id=%s,file=%s,readonly=%t",
				d["drive_id"], inJail(d["path_on_host"]), d["is_read_only"]),
			"-device", fmt.Sprintf("virtio-blk-device,drive=%s", d["drive_id"]))
	}
	m.phase = running
	go runMachine(qemu, m.Vsock)
	return nil
}

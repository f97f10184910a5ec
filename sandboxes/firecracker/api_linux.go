package firecracker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
)

// api is all that Sluice knows of Firecracker's HTTP API, so that an SDK could
// take this file's place. Paths are as the jailed process sees them.
type api struct {
	dial func(context.Context) (net.Conn, error)
}

type machineConfig struct {
	VCPUs     int `json:"vcpu_count"`
	MemoryMiB int `json:"mem_size_mib"`
}

type bootSource struct {
	Kernel string `json:"kernel_image_path"`
	Initrd string `json:"initrd_path"`
	Args   string `json:"boot_args"`
}

type drive struct {
	ID       string `json:"drive_id"`
	Path     string `json:"path_on_host"`
	ReadOnly bool   `json:"is_read_only"`
	// Root stays false: init mounts the root, and the kernel is not to.
	Root bool `json:"is_root_device"`
}

type object map[string]any

func (a api) setMachine(ctx context.Context, config machineConfig) error {
	return a.call(ctx, http.MethodPut, "/machine-config", config)
}

func (a api) setBootSource(ctx context.Context, source bootSource) error {
	return a.call(ctx, http.MethodPut, "/boot-source", source)
}

func (a api) addDrive(ctx context.Context, d drive) error {
	return a.call(ctx, http.MethodPut, "/drives/"+d.ID, d)
}

// addVsock gives the guest the lowest id that a guest may have. Ids need not be
// unique, since the device ends in a Unix socket.
func (a api) addVsock(ctx context.Context, socket string) error {
	return a.call(ctx, http.MethodPut, "/vsock", object{"guest_cid": 3, "uds_path": socket})
}

func (a api) start(ctx context.Context) error {
	return a.call(ctx, http.MethodPut, "/actions", object{"action_type": "InstanceStart"})
}

func (a api) pause(ctx context.Context) error {
	return a.call(ctx, http.MethodPatch, "/vm", object{"state": "Paused"})
}

func (a api) createSnapshot(ctx context.Context, state, memory string) error {
	return a.call(ctx, http.MethodPut, "/snapshot/create", object{"snapshot_type": "Full", "snapshot_path": state, "mem_file_path": memory})
}

func (a api) resumeSnapshot(ctx context.Context, state, memory string) error {
	return a.call(ctx, http.MethodPut, "/snapshot/load", object{
		"snapshot_path": state,
		"mem_backend":   object{"backend_type": "File", "backend_path": memory},
		"resume_vm":     true,
	})
}

func (a api) call(ctx context.Context, method, path string, body any) error {
	payload, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	transport := &http.Transport{
		DialContext:        func(context.Context, string, string) (net.Conn, error) { return a.dial(ctx) },
		DisableKeepAlives:  true,
		DisableCompression: true,
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("%s %s: %w", method, path, err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return nil
	}
	var fault struct {
		Message string `json:"fault_message"`
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<16)).Decode(&fault) // The status alone will do.
	return fmt.Errorf("%s %s: %s: %s", method, path, response.Status, fault.Message)
}

package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// runMachine starts the vsock device and QEMU, and then lets the host connect.
//
// The host is kept out until the guest has started the device's queues. If a connection
// reaches vhost-device-vsock 0.3 after it has the guest's memory but before it has the
// queues, its worker thread ends silently, and the device never answers again.
func runMachine(qemuArgs []string, vsock body) {
	device := spawn("vhost-device-vsock", "--socket", "vhost.sock", "--uds-path", "device.sock",
		"--guest-cid", fmt.Sprint(vsock["guest_cid"]))
	await(func() bool {
		_, err := os.Stat("vhost.sock")
		return err == nil
	})
	spawn("qemu-system-x86_64", qemuArgs...)

	// The device polls four descriptors of its own, and one for each queue that has started.
	const own, queues = 4, 2
	await(func() bool { return polledDescriptors(device) >= own+queues })
	if err := os.Symlink("device.sock", inJail(vsock["uds_path"])); err != nil {
		log.Fatal(err)
	}
}

// await polls a condition. The back end's boot timeout ends this process if it never holds.
func await(holds func() bool) {
	for !holds() {
		time.Sleep(20 * time.Millisecond)
	}
}

// spawn starts a program from beside this one, and returns its folder in /proc. This
// process ends when the program does. It is the first of its process namespace, so
// the other programs end with it.
func spawn(name string, args ...string) (procDir string) {
	self, _ := os.Executable()
	var pidfd int
	cmd := exec.Command(filepath.Join(filepath.Dir(self), name), args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{PidFD: &pidfd}
	if err := cmd.Start(); err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatalf("%s ended: %v", name, cmd.Wait()) }()

	// /proc is the host's, where the program has another id. Its pidfd tells that one.
	info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", pidfd))
	id := regexp.MustCompile(`(?m)^Pid:\s*(\d+)$`).FindSubmatch(info)
	if id == nil {
		log.Fatalf("cannot find %s in /proc: %v", name, err)
	}
	return "/proc/" + string(id[1])
}

// polledDescriptors counts the descriptors in all of a process's epoll sets.
func polledDescriptors(procDir string) (count int) {
	files, _ := filepath.Glob(procDir + "/fdinfo/*")
	for _, file := range files {
		info, _ := os.ReadFile(file)
		count += strings.Count(string(info), "\ntfd:")
	}
	return count
}

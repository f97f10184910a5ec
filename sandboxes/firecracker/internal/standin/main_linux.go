// Standin plays the jailer and Firecracker for tests on hosts that have neither
// them nor KVM. It refuses any argument or API call that Firecracker 1.16's
// documentation does not allow, and boots the guest under QEMU's emulation.
//
// It confines nothing, and its snapshots hold a machine's settings but not its
// memory: resuming one boots the guest again.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("stand-in: ")
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		fmt.Println("Firecracker v1.16.1")
		return
	}
	log.Fatal(jailer())
}

func jailer() error {
	id := flag.String("id", "", "")
	program := flag.String("exec-file", "", "")
	base := flag.String("chroot-base-dir", "", "")
	uid := flag.Int("uid", 0, "")
	gid := flag.Int("gid", 0, "")
	flag.Parse()
	own := flag.NewFlagSet("firecracker", flag.ExitOnError)
	socket := own.String("api-sock", "", "")
	_ = own.Parse(flag.Args()) // It exits on an error.

	resolved, err := filepath.EvalSymlinks(*program)
	switch {
	case err != nil:
		return err
	case !regexp.MustCompile(`^[A-Za-z0-9-]{1,64}$`).MatchString(*id):
		return fmt.Errorf("the jailer takes no id like %q", *id)
	case *uid == 0 || *gid == 0:
		return errors.New("the jail's user or group is root")
	}
	if err := os.Chdir(filepath.Join(*base, filepath.Base(resolved), *id, "root")); err != nil {
		return err
	}
	listener, err := net.Listen("unix", inJail(*socket))
	if err != nil {
		return err
	}
	return http.Serve(listener, &monitor{user: uint32(*uid), Drives: map[string]body{}})
}

// inJail turns a path that the jailed process is given into one below the working folder.
func inJail(path any) string { return "." + filepath.Join("/", path.(string)) }

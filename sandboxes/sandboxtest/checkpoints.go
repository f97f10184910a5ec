package sandboxtest

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/sandboxes"
)

// Checkpoints checks that sessions of one back end resume, with their memory,
// on another of its kind.
func Checkpoints(t *testing.T, from, to sandboxes.Backend, opts ...Option) {
	c := newSuite(from, opts).check(t)
	resumer, ok := to.(sandboxes.Resumer)
	if !ok {
		t.Fatalf("a %T cannot resume", to)
	}
	spec := func(greeting string) sandboxes.Spec {
		spec := c.spec("python")
		spec.Egress = func(conn net.Conn) {
			defer conn.Close()
			_, _ = io.WriteString(conn, greeting)
			_, _ = io.Copy(io.Discard, conn)
		}
		return spec
	}
	save := func(b box) []byte {
		var image bytes.Buffer
		c.must(as[sandboxes.Checkpointer](b).Checkpoint(c.ctx, &image))
		return image.Bytes()
	}
	resume := func(image []byte, greeting string) box {
		s, err := resumer.Resume(c.ctx, spec(greeting), bytes.NewReader(image))
		c.must(err)
		t.Cleanup(func() { c.must(s.Close()) })
		return box{s, c}
	}

	original := c.open(spec("a"))
	original.gives(echoServer, "")
	original.gives(python(`import random; x = 1; held = socket.create_connection(("127.0.0.1", 3128)); passwd = open("/etc/passwd"); held.recv(1)`), "b'a'")
	original.gives(javascript("let y = 2; void [Math.random(), crypto.randomUUID(), require('crypto').randomBytes(8)]"), "")
	original.gives(bash("echo kept >/tmp/file; sleep 9001 &"), "")
	original.gives(inShell("main", "z=5; : $RANDOM"), "")
	server := original.begin(concurrent(bash("exec sleep 9002")))
	c.wantError("beside a turn", as[sandboxes.Checkpointer](original).Checkpoint(c.ctx, io.Discard), sandboxes.ErrUnsupported)
	original.sleepers("9001 9002")
	server.stop(sandboxes.ErrDetached)
	open := original.dial(8000)
	image := save(original)
	if n, err := open.Read(make([]byte, 1)); err == nil {
		t.Errorf("a connection outlived the checkpoint, and gave %d bytes", n)
	}

	copies := map[string]box{"a": original, "b": resume(image, "b"), "c": resume(image, "c")}
	copies["d"] = resume(save(copies["b"]), "d")
	drawn := map[string]bool{}
	for name, b := range copies {
		b.gives(python(`x += 1; print(x, held.recv(1), passwd.read(4), socket.create_connection(("127.0.0.1", 3128)).recv(1))`),
			"2 b'' root b'"+name+"'\n")
		b.gives(javascript("++y"), "3")
		b.gives(bash("cat /tmp/file; echo changed >/tmp/file"), "kept\n")
		b.gives(inShell("main", "echo $((++z))"), "6\n")
		b.sleepers("9001 9002")
		c.echoes(b.dial(8000))
		values := strings.Fields(b.turn(python("import os; print(random.random(), os.urandom(8).hex())")).stdout +
			b.turn(javascript("console.log(Math.random(), crypto.randomUUID(), require('crypto').randomBytes(8).toString('hex'))")).stdout)
		for _, value := range values {
			drawn[value] = true
		}
	}
	if len(drawn) != 5*len(copies) {
		t.Errorf("the copies drew the same numbers: %v", drawn)
	}
	copies["d"].survives("python", "print(1)\nwhile True: pass")

	other := spec("")
	other.Limits.DiskMB++
	_, err := resumer.Resume(c.ctx, other, bytes.NewReader(image))
	c.wantError("other limits", err, sandboxes.ErrUnsupported)
	_, err = resumer.Resume(c.ctx, spec(""), bytes.NewReader(image[:len(image)/2]))
	c.wantError("a cut stream", err, io.ErrUnexpectedEOF)
	clear(image[len(image)/2:][:4096])
	_, err = resumer.Resume(c.ctx, spec(""), bytes.NewReader(image))
	c.wantError("an image that does not load", err, sandboxes.ErrUnsupported)
}

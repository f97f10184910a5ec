package sluice_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/nats-io/nats.go"

	sluice "github.com/sluice-run/sluice/clients/go"
)

// This runs a program on a `sluice serve`, and shows its output as it comes.
func Example() {
	conn, err := nats.Connect(cmp.Or(os.Getenv("SLUICE_SERVER"), nats.DefaultURL))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	request := &sluice.Request{Language: "python", Code: "print(6 * 7)"}
	result, err := sluice.New(conn, "default").Stream(context.Background(), request, func(event *sluice.Event) error {
		_, err := os.Stdout.Write(event.Data)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Status.Name(), result.ExitCode)
}

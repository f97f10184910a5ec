package sluice

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// maxInput is the most that one call of `input` takes.
const maxInput = 256 << 10

// Input writes to the standard input of an execution that was started with stdin_open or a terminal. It waits for the
// program to start, and to take what was sent before. If the program has ended, the error is a [Refusal] with the rule "ended".
func (c *Client) Input(ctx context.Context, id string, data []byte) error {
	for piece := range slices.Chunk(data, maxInput) {
		if err := c.control(ctx, "input", &sluicev1.InputRequest{Id: id, Content: &sluicev1.InputRequest_Base64{Base64: piece}}); err != nil {
			return err
		}
	}
	return nil
}

// control sends a call again for as long as the server has waited for the program in vain, and has passed nothing on.
func (c *Client) control(ctx context.Context, operation string, request proto.Message) error {
	for {
		reply := new(sluicev1.ControlResponse)
		err := c.ask(ctx, operation, request, reply)
		if len(reply.Reasons) == 0 || reply.Reasons[0].Rule != "input-full" && reply.Reasons[0].Rule != "not-running" {
			return err
		}
	}
}

// CloseInput ends an execution's standard input.
func (c *Client) CloseInput(ctx context.Context, id string) error {
	return c.control(ctx, "input", &sluicev1.InputRequest{Id: id, Close: true})
}

// Signal sends a signal, such as "SIGINT", to a running execution's process group.
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	return c.control(ctx, "signal", &sluicev1.SignalRequest{Id: id, Signal: signal})
}

// Resize sets the size of a running execution's terminal.
func (c *Client) Resize(ctx context.Context, id string, rows, cols int32) error {
	return c.control(ctx, "resize", &sluicev1.ResizeRequest{Id: id, Rows: rows, Cols: cols})
}

// Processes returns the turns that are running in a session, oldest first.
func (c *Client) Processes(ctx context.Context, session string) ([]*sluicev1.Process, error) {
	reply := new(sluicev1.ProcessesResponse)
	err := c.ask(ctx, "processes", &sluicev1.ProcessesRequest{Session: session}, reply)
	return reply.Processes, err
}

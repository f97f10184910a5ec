package sluice

import (
	"context"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Input writes to the standard input of an execution that was started with stdin_open or a terminal.
func (c *Client) Input(ctx context.Context, id string, data []byte) error {
	request := &sluicev1.InputRequest{Id: id, Content: &sluicev1.InputRequest_Base64{Base64: data}}
	return c.ask(ctx, "input", request, new(sluicev1.ControlResponse))
}

// CloseInput ends an execution's standard input.
func (c *Client) CloseInput(ctx context.Context, id string) error {
	return c.ask(ctx, "input", &sluicev1.InputRequest{Id: id, Close: true}, new(sluicev1.ControlResponse))
}

// Signal sends a signal, such as "SIGINT", to a running execution's process group.
func (c *Client) Signal(ctx context.Context, id, signal string) error {
	return c.ask(ctx, "signal", &sluicev1.SignalRequest{Id: id, Signal: signal}, new(sluicev1.ControlResponse))
}

// Resize sets the size of a running execution's terminal.
func (c *Client) Resize(ctx context.Context, id string, rows, cols int32) error {
	return c.ask(ctx, "resize", &sluicev1.ResizeRequest{Id: id, Rows: rows, Cols: cols}, new(sluicev1.ControlResponse))
}

// Processes returns the turns that are running in a session, oldest first.
func (c *Client) Processes(ctx context.Context, session string) ([]*sluicev1.Process, error) {
	reply := new(sluicev1.ProcessesResponse)
	err := c.ask(ctx, "processes", &sluicev1.ProcessesRequest{Session: session}, reply)
	return reply.Processes, err
}

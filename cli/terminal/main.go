// Command terminal filters a guest's output for the user's terminal.
// It distrusts that output, so it runs in a jail, for as long as one command does.
package main

import (
	"errors"
	"io"

	"quoll/cli/terminal/internal/filter"
	"quoll/internal/ipc/link"
	"quoll/internal/ipc/terminalwire"
	"quoll/internal/logs"
	"quoll/schemas/terminal"
)

func main() { logs.Stderr.Exit(run()) }

func run() error {
	wire := link.NewWire(link.InheritedFile("command"), terminalwire.MaxMessage)
	var stdout, stderr filter.Filter
	for {
		chunk, err := terminal.ChunkCodec.Receive(wire)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		stream := &stdout
		if chunk.Stderr {
			stream = &stderr
		}
		stream.Queries = chunk.Queries
		if err := terminal.FilteredCodec.Send(wire, stream.Pass(chunk.Data)); err != nil {
			return err
		}
	}
}

package boot

import (
	"context"
	"net"
)

// terminalFilter names the program and its jail.
const terminalFilter = "cli-terminal"

// FilterTerminal runs the filter of terminal.capnp for as long as talk uses its wire.
func (w Worker) FilterTerminal(ctx context.Context, talk func(*net.UnixConn) error) error {
	_, err := w.converse(ctx, terminalFilter, nil, talk)
	return err
}

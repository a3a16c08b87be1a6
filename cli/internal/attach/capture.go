package attach

import (
	"context"
	"fmt"

	"quoll/cli/internal/client"
	"quoll/cli/internal/store"
)

// Capture runs a command whose Streams are not the user's, until it ends or ctx does. Streams must be set.
func Capture(ctx context.Context, vm store.VM, s Execution) (Result, error) {
	conn, err := client.Exec(vm)
	if err != nil {
		return Result{}, fmt.Errorf("cannot reach %s: %w", vm.Name, err)
	}
	stopWatching := context.AfterFunc(ctx, func() {
		_ = conn.Close() // Run then fails, and says why.
	})
	defer stopWatching()
	s.NoStdin = s.Streams.In == nil
	return s.Run(conn)
}

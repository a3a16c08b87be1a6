package mcpserver

import (
	"context"
	"sync"

	"quoll/cli/internal/approval"
	"quoll/cli/internal/attach"
	"quoll/cli/internal/blocked"
	"quoll/cli/internal/foreground"
	"quoll/cli/internal/history"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/journalstore"
	"quoll/cli/internal/transfer"
	"quoll/cli/internal/vm"
	"quoll/cli/internal/work"
)

// A sandbox is an ephemeral VM that has started.
type sandbox struct {
	name    string
	manager vm.Manager
	guest   *vm.Ephemeral
	copier  transfer.Copier

	checkpoints    *foreground.Checkpointer
	unpinHistories func()
	stopAnnouncing func()

	cursorMu sync.Mutex
	// cursor is how far the journal has been reported to the client.
	cursor journalstore.Cursor
}

// newSandbox ends the VM if it fails.
func newSandbox(ctx context.Context, m vm.Manager, guest *vm.Ephemeral, copier transfer.Copier) (*sandbox, error) {
	name := guest.VM.Name
	checkpoints, err := foreground.BeginCheckpoints(ctx, m, guest.VM, guest.Record)
	if err != nil {
		guest.End()
		return nil, err
	}
	copier.VM = guest.VM
	copier.Owner = guest.Record.User()
	return &sandbox{
		name:           name,
		manager:        m,
		guest:          guest,
		copier:         copier,
		checkpoints:    checkpoints,
		unpinHistories: history.Begin(m, name, guest.Record.Settings, "an MCP sandbox"),
		stopAnnouncing: approval.Announce(m, guest.VM, guest.Record, true),
	}, nil
}

// newlyBlocked returns what has been refused since it was last called.
func (b *sandbox) newlyBlocked() []string {
	b.cursorMu.Lock()
	defer b.cursorMu.Unlock()
	lines, _ := b.manager.Journal(b.name).Read(&b.cursor) // The command's own result matters more.
	return blocked.Notes(lines)
}

// end fails if what outlives the sandbox could not be flushed. The sandbox has gone all the same.
func (b *sandbox) end() error {
	ctx, cancel := context.WithTimeout(context.Background(), vm.SaveTimeout)
	defer cancel()
	_ = b.checkpoints.Finish(ctx, true) // If that fails, it copies the clones out, and says so.
	b.stopAnnouncing()
	err := b.guest.Flush(nil, attach.Result{})
	report.Warn(err)
	b.guest.End()
	b.unpinHistories()
	work.ReportKept(b.manager, b.name)
	return err
}

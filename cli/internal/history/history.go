// Package history makes checkpoints of live shares, and takes a share back to one.
//
// A jailed fsd with no guest reads the checkpoints and makes the changes. The paths that it names are a guest's words.
package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"

	"quoll/cli/internal/boot"
	"quoll/cli/internal/config"
	"quoll/cli/internal/protect"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store/historystore"
	"quoll/cli/internal/vm"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/fsdjob"
)

// maxReason bounds the characters of a command that label its checkpoint.
const maxReason = 60

// Begin makes a checkpoint of each of a running VM's live shares, which stays at least until end is called. That
// journals the files which have changed since.
func Begin(m vm.Manager, name string, s config.Spec, command string) (end func()) {
	if s.UndoLimit() == 0 {
		return func() {}
	}
	var ends []func()
	for _, share := range s.LiveShares() {
		h := m.History(name, share.Key())
		pin, err := h.Begin(fmt.Sprintf("%.*s", maxReason, command))
		if errors.Is(err, os.ErrNotExist) {
			continue // The VM was started by a release that kept none.
		}
		if err != nil {
			report.Say(fmt.Sprintf("warning: this command has no checkpoint of its own in %s: %v", share.Host, err))
		}
		number := lastNumber(h)
		ends = append(ends, func() {
			journalChanges(m, h, number)
			_ = pin.Close() // It may be nil.
		})
	}
	return func() {
		for _, end := range ends {
			end()
		}
	}
}

// runJob returns what the job says of each path.
func runJob(
	ctx context.Context, m vm.Manager, h historystore.History, owner historystore.Owner, request fsdjob.Undo,
) ([]fsdjob.Change, error) {
	return askJob(ctx, m, h, owner, request, fsdjob.ChangeCodec.Receive)
}

// askJob returns all the job's answers, each of which receive reads.
func askJob[T fsdjob.Change | fsdjob.ChangedFiles](
	ctx context.Context, m vm.Manager, h historystore.History, owner historystore.Owner, request fsdjob.Undo,
	receive func(*link.Wire) (T, error),
) ([]T, error) {
	worker, err := m.Worker()
	if err != nil {
		return nil, err
	}
	share, err := boot.OpenShare(m.Home, owner.Share)
	if err != nil {
		return nil, err
	}
	defer share.Close()
	layer, lock, err := openHeldLayer(m, h.Name, owner)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	defer layer.Close()
	checkpoints, err := os.Open(h.CheckpointsPath())
	if err != nil {
		return nil, err
	}
	defer checkpoints.Close()

	request.Protect = protect.Find([]config.Share{owner.Share}).Globs(owner.Share, owner.Unprotect)
	request.Unprotect = owner.Share.Globs(owner.Unprotect)
	request.LayerBytes = owner.LayerBytes
	var answers []T
	err = worker.Undo(ctx, share, layer, checkpoints, func(conn *net.UnixConn) error {
		wire := link.NewWire(conn, jobwire.MaxMessage)
		if err := fsdjob.UndoCodec.Send(wire, request); err != nil {
			return err
		}
		for {
			answer, err := receive(wire)
			if errors.Is(err, io.EOF) {
				return nil // A job that ends too early says why itself.
			}
			if err != nil {
				return err
			}
			answers = append(answers, answer)
		}
	})
	return answers, err
}

// openHeldLayer locks the VM's review, which it makes again if that has been swept.
func openHeldLayer(m vm.Manager, name string, owner historystore.Owner) (layer, lock *os.File, _ error) {
	stored, _ := m.Review(name) // If it cannot be read, ExtendReview says so.
	stored, err := m.ExtendReview(name, cmp.Or(stored.VMID, owner.VMID), []config.Share{owner.Share})
	if err != nil {
		return nil, nil, err
	}
	lock, err = stored.Lock()
	if err != nil {
		return nil, nil, err
	}
	layer, err = os.Open(stored.Layer(slices.Index(stored.Shares, owner.Share)))
	if err != nil {
		return nil, nil, errors.Join(err, lock.Close())
	}
	return layer, lock, nil
}

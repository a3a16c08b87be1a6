package vm

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/transfer"
	"quoll/internal/audit"
)

// Copier returns what copies files to and from a VM with those settings. The caller fills in the VM.
// It knows every directory that any guest can write, since it must follow no link there.
func (m Manager) Copier(s config.Spec) (transfer.Copier, error) {
	writable := s.WritableFolders()
	vms, _ := m.VMs() // Its own shares count in any case.
	for _, v := range vms {
		stored, _ := v.Record()         // One that cannot be read has no shares.
		inForce, _ := v.RecordInForce() // Likewise.
		writable = slices.Concat(writable, stored.Settings.WritableFolders(), inForce.Settings.WritableFolders())
	}
	worker, err := m.Worker()
	return transfer.Copier{Home: m.Home, Worker: worker, Limits: transfer.DefaultLimits, GuestWritable: writable}, err
}

// NoteCopy journals a copy, whatever became of it, and returns its error with the source's name.
// Each side is a path on the host, or NAME:PATH.
func (m Manager) NoteCopy(name, id, source, destination string, copyErr error) error {
	absolute := func(side string) string {
		path, err := filepath.Abs(side)
		if err != nil || strings.HasPrefix(side, name+":") {
			return side
		}
		return path
	}
	event := audit.Event{Kind: audit.EventCopy, Target: absolute(source) + " to " + absolute(destination)}
	if copyErr != nil {
		event.Reason = copyErr.Error()
		copyErr = fmt.Errorf("cannot copy %s: %w", source, copyErr)
	}
	m.Note(name, id, event)
	return copyErr
}

// MarkCopiedOut records that one of the paths for which a VM was kept has been copied.
func MarkCopiedOut(v store.VM, source string) error {
	lock, record, err := LockRecord(v)
	if err != nil {
		return err
	}
	defer lock.Close()
	record.CopyOut = slices.DeleteFunc(record.CopyOut, func(path string) bool { return path == source })
	return v.Save(record)
}

// DescribeUncopied returns "" unless the VM is kept for a --copy-out that failed.
func DescribeUncopied(record store.Record) string {
	if record.Ephemeral || len(record.CopyOut) == 0 {
		return ""
	}
	return report.Names(record.CopyOut) + ", not yet copied out"
}

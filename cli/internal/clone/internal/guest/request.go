// Package guest makes the requests of clone mode to a running guest: fetch a checkpoint, take one, and wait for a
// change. The guest is hostile, so its checkpoints go through package incoming, and its words are bounded and escaped.
package guest

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/clone/internal/checkpoint"
	"quoll/cli/internal/clone/internal/incoming"
	"quoll/cli/internal/config"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/hint"
	"quoll/internal/ipc/clonewire"
	"quoll/schemas/agent"
	wire "quoll/schemas/clone"
)

// requestTimeout bounds one request, which for a new clone checks out every file.
const requestTimeout = 30 * time.Minute

var (
	// ErrNoGit means that the guest's image has no git.
	ErrNoGit = hint.New("the image has no git, which a clone needs",
		"use an image that has git, or share the folder as review instead of clone")

	// ErrGone means that the VM has been removed, or no longer has the share.
	ErrGone = errors.New("its VM has gone, or no longer has that clone")

	// ErrMissing means that the guest does not have the repository that went in.
	ErrMissing = errors.New("the clone's .git has been removed or replaced")

	// ErrStale means that the guest refused an update, since it is no longer at the checkpoint that the update is for.
	ErrStale = errors.New("the clone keeps changing")
)

// FindVM returns the VM whose guest has the clone, or will have it when it is started.
func FindVM(s *checkpoint.Store) (store.VM, store.Record, error) {
	vm, err := s.Home.VM(s.Name)
	if errors.Is(err, store.ErrNoVM) {
		return vm, store.Record{}, ErrGone
	}
	if err != nil {
		return vm, store.Record{}, err
	}
	record, err := vm.RecordInForce()
	if err != nil {
		return vm, record, err
	}
	if record.ID != s.Record.VMID || !slices.Contains(record.Settings.Shares, s.Record.Share) {
		return vm, record, ErrGone
	}
	return vm, record, nil
}

// WaitForChange returns when the guest has changed a share's clone and then paused.
func WaitForChange(ctx context.Context, vm store.VM, share config.Share) error {
	request := wire.Request{Which: wire.RequestMsg_Which_wait, Folder: share.Guest}
	return call(ctx, vm, request, strings.NewReader(""), io.Discard)
}

// Fetch asks the guest for a checkpoint. With full, the guest looks at every file. sent is false if the guest has
// nothing new. Otherwise the manifest has been checked, and its objects are in the store's workspace.
func Fetch(s *checkpoint.Store, full bool) (manifest wire.Manifest, sent bool, err error) {
	vm, _, err := FindVM(s)
	if err != nil {
		return wire.Manifest{}, false, err
	}
	request := wire.Request{
		Which:  wire.RequestMsg_Which_checkpoint,
		Folder: s.Record.Share.Guest,
		Checkpoint: &wire.Checkpoint{
			Have:   s.Latest.States.Messages(),
			Base:   s.Latest.Base.Messages(),
			Full:   full,
			Always: s.Record.Pending != nil, // Only an answer tells whether the guest took that checkpoint.
		},
	}
	ctx, cancel := context.WithTimeout(s.Context(), requestTimeout)
	defer cancel()
	reader, writer := io.Pipe()
	defer reader.Close()
	callDone := make(chan error, 1)
	go func() {
		callDone <- call(ctx, vm, request, strings.NewReader(""), writer)
		_ = writer.Close() // Closing a pipe cannot fail.
	}()
	answer := bufio.NewReader(reader)
	if _, err := answer.Peek(1); err != nil {
		return wire.Manifest{}, false, <-callDone
	}
	manifest, err = incoming.Receive(s, answer)
	if err != nil {
		select {
		case callErr := <-callDone:
			err = cmp.Or(callErr, err) // A guest that fails halfway knows better why.
		default:
		}
	}
	return manifest, true, err
}

// call makes one request, which body follows. What the guest prints on stderr about an update is shown to the user.
func call(ctx context.Context, vm store.VM, request wire.Request, body io.Reader, answer io.Writer) error {
	message, err := wire.RequestCodec.Marshal(request)
	if err != nil {
		return err
	}
	var stderr boundedText
	streams := attach.Streams{In: io.MultiReader(bytes.NewReader(message), body), Out: answer, Err: &stderr}
	command := agent.Command{Operation: agent.Operation_clone}
	result, err := attach.Capture(ctx, vm, attach.Execution{Command: command, Streams: &streams})
	if err != nil {
		if cause := context.Cause(ctx); cause != nil {
			return cause
		}
		return err
	}
	switch result.Status {
	case 0:
		if request.Update != nil && len(stderr) > 0 {
			report.Say("the guest says: " + strings.TrimSpace(string(stderr)))
		}
		return nil
	case clonewire.StatusNoGit:
		return ErrNoGit
	case clonewire.StatusMissing:
		return ErrMissing
	case clonewire.StatusStale:
		return ErrStale
	default:
		return fmt.Errorf("the guest says: %s", report.Escape(result.Message))
	}
}

// maxStderr bounds what is kept of a guest's stderr.
const maxStderr = 2000

// boundedText keeps the first maxStderr bytes that are written to it, and discards the rest.
type boundedText []byte

func (t *boundedText) Write(data []byte) (int, error) {
	room := maxStderr - len(*t)
	*t = append(*t, data[:min(len(data), room)]...)
	return len(data), nil
}

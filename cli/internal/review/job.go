package review

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path"

	"quoll/cli/internal/boot"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/fsdjob"
)

// jobCall is one request to the job about one share.
type jobCall struct {
	share   int
	request fsdjob.Request
	// changes are sent after the request, which has their count.
	changes []Change
	// onChange is called for each change that the job sends back.
	onChange func(Change) error
	// writable are the directories that the job may write to, beside the layer.
	writable []*os.File
}

func selectionOf(changes []Change) *fsdjob.Selection {
	return &fsdjob.Selection{Count: uint32(len(changes))}
}

func (r *Review) call(ctx context.Context, call jobCall) error {
	return r.runJob(ctx, call.share, call.writable, func(conn *net.UnixConn) error {
		messages := link.NewWire(conn, jobwire.MaxMessage)
		if err := fsdjob.RequestCodec.Send(messages, call.request); err != nil {
			return err
		}
		for _, c := range call.changes {
			message := fsdjob.Change{Path: c.Path, Before: c.Before, After: c.After, FolderMode: c.FolderMode}
			if err := fsdjob.ChangeCodec.Send(messages, message); err != nil {
				return err
			}
		}
		for {
			message, err := fsdjob.ChangeCodec.Receive(messages)
			if err != nil {
				return ignoreEOF(err)
			}
			c := Change{Change: message, Share: call.share, Name: r.shownName(call.share, message.Path)}
			if err := call.onChange(c); err != nil {
				return err
			}
		}
	})
}

// shownName returns the name under which a path in a share is shown.
func (r *Review) shownName(share int, name string) string {
	if len(r.inUse) > 1 {
		return path.Join(r.Shares[share].Guest[1:], name)
	}
	return name
}

// runJob starts a job that can read a share's directory on the host, and write to its layer and to writable.
func (r *Review) runJob(ctx context.Context, share int, writable []*os.File, talk func(*net.UnixConn) error) error {
	host, err := boot.OpenShare(r.home, r.Shares[share])
	if err != nil {
		return err
	}
	defer host.Close()
	layer, err := os.Open(r.Layer(share))
	if err != nil {
		return err
	}
	defer layer.Close()
	return r.worker.Run(ctx, host, append([]*os.File{layer}, writable...), talk)
}

// ignoreEOF is for the end of a job's answer. A job that ends too early has failed, and says why itself.
func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

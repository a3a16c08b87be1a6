// Package transfer copies files between the host and a running guest. What a guest sends is never parsed here: a
// jailed one-shot fsd unpacks it into an empty directory, from which it is moved into place.
package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/bundle"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/fsdjob"
)

// DefaultLimits bound what one copy brings out of a guest.
var DefaultLimits = fsdjob.Limits{Bytes: 16 << 30, Files: 1 << 20}

// Copier copies to and from one VM.
type Copier struct {
	Home   *store.Home
	Worker boot.Worker
	VM     store.VM
	Limits fsdjob.Limits

	// Owner is the user in the guest who gets what is copied in.
	Owner string

	// GuestWritable are the host's directories in which some guest may have made links.
	GuestWritable []string
}

// In copies a file or a directory from the host to the guest.
func (c Copier) In(ctx context.Context, source, destination string) error {
	dir, name, err := c.openSource(source)
	if err != nil {
		return err
	}
	defer dir.Close()
	from := bundle.Source{Dir: int(dir.Fd()), Name: name}
	bar := report.NewProgress()
	defer bar.End()
	bar.SetTotal(from.Size())

	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		packed <- from.Pack(io.MultiWriter(writer, bar), func(path string) {
			report.Say(report.Escape(fmt.Sprintf("left out %s, which is not a file, a folder or a link", path)))
		})
		_ = writer.Close() // Closing a pipe cannot fail.
	}()
	streams := attach.Streams{In: reader, Out: io.Discard}
	err = c.runInGuest(ctx, streams, &guestStderr{}, bundle.UnpackArgument, source, destination, c.Owner)
	_ = reader.Close() // This stops the packing, if the guest has not read it all.
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}

// PackRoot writes the guest's root file system as a tarball. The guest makes that, so it must not be trusted.
func (c Copier) PackRoot(ctx context.Context, out io.Writer) error {
	return c.streamFromGuest(ctx, out, &guestStderr{}, bundle.RootArgument)
}

// CheckDestination returns what would keep any copy from a path on the host, or nil.
func (c Copier) CheckDestination(typed string) error {
	d, err := c.openDestination(typed)
	if err != nil {
		return err
	}
	return d.dir.Close()
}

// Out copies a file or a directory from the guest to the host.
// If it fails before all has arrived, the host is as it was.
func (c Copier) Out(ctx context.Context, source, typed string) error {
	d, err := c.openDestination(typed)
	if err != nil {
		return err
	}
	defer d.dir.Close()
	stage, err := newStage(d.fd())
	if err != nil {
		return d.cannotWrite(err)
	}
	defer stage.Close()
	defer removeAllAt(d.fd(), stage.Name())
	if err := c.unpackInto(ctx, stage, source); err != nil {
		return err
	}

	copied := entry{dir: int(stage.Fd()), name: bundle.Top}
	kind, err := copied.kind()
	if err != nil {
		return err
	}
	if kind == bundle.Absent {
		return errors.New("the guest sent nothing")
	}
	name, err := bundle.Target(source, kind, typed, d.kind)
	if err != nil {
		return err
	}
	return moveInto(copied, entry{dir: d.fd(), name: cmp.Or(name, d.name)})
}

// unpackInto has the guest pack a path, and the jailed job unpack that into stage.
func (c Copier) unpackInto(ctx context.Context, stage *os.File, source string) error {
	bar := report.NewProgress()
	stderr := &guestStderr{setTotal: bar.SetTotal}
	err := c.Worker.Run(ctx, nil, []*os.File{stage}, func(conn *net.UnixConn) error {
		request := fsdjob.Request{Which: fsdjob.RequestMsg_Which_unpack, Unpack: &c.Limits}
		if err := fsdjob.RequestCodec.Send(link.NewWire(conn, jobwire.MaxMessage), request); err != nil {
			return err
		}
		return c.streamFromGuest(ctx, io.MultiWriter(conn, bar), stderr, bundle.PackArgument, source)
	})
	bar.End()
	if err == nil && stderr.Len() > 0 {
		report.Say(stderr.text())
	}
	return err
}

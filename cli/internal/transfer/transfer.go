// Package transfer copies files between the host and a running guest. What a guest sends is never
// parsed here: a jailed one-shot fsd unpacks it into an empty folder, from which it is moved into place.
package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/bundle"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/schemas/agent"
	"quoll/schemas/job"
)

// DefaultLimits bound what one copy brings out.
var DefaultLimits = job.Limits{Bytes: 16 << 30, Files: 1 << 20}

// A Copier copies to and from one VM.
type Copier struct {
	Home   *store.Home
	Worker boot.Worker
	VM     store.VM
	Limits job.Limits

	// Owner is the user who gets what is copied in.
	Owner string

	// GuestWritable are the host's folders in which some guest may have made links.
	GuestWritable []string
}

// inGuest runs the guest's agent, and fails with what that has said.
func (c Copier) inGuest(ctx context.Context, streams attach.Streams, said *remarks, args ...string) error {
	streams.Err = said
	command := agent.Command{Args: append([]string{"/proc/1/exe"}, args...), User: "0"}
	result, err := attach.Capture(ctx, c.VM, attach.Session{Command: command, Streams: &streams})
	if err == nil && result.Status != 0 {
		return errors.New(cmp.Or(strings.TrimSpace(said.String()), result.Message, fmt.Sprint("the guest ended the copy with status ", result.Status)))
	}
	return err
}

// In copies from the host.
func (c Copier) In(ctx context.Context, source, destination string) error {
	folder, name, err := c.openSource(source)
	if err != nil {
		return err
	}
	defer folder.Close()
	from, bar := bundle.Source{Folder: int(folder.Fd()), Name: name}, report.NewProgress()
	defer bar.End()
	bar.SetTotal(from.Size())
	stream, sink := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := from.Pack(io.MultiWriter(sink, bar), func(path string) {
			report.Say(report.Escape(fmt.Sprintf("left out %s, which is not a file, a folder or a link", path)))
		})
		packed <- err
		_ = sink.Close()
	}()
	err = c.inGuest(ctx, attach.Streams{In: stream, Out: io.Discard}, &remarks{}, bundle.UnpackArgument, source, destination, c.Owner)
	_ = stream.Close()
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}

// PackRoot writes the guest's root file system as a tarball, which the guest lays out.
func (c Copier) PackRoot(ctx context.Context, to io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := c.inGuest(ctx, attach.Streams{Out: watched{to, cancel}}, &remarks{}, bundle.RootArgument)
	return cmp.Or(context.Cause(ctx), err)
}

// CheckDestination finds what would keep any copy from a place on the host.
func (c Copier) CheckDestination(typed string) error {
	d, err := c.openDestination(typed)
	_ = d.folder.Close()
	return err
}

// Out copies to the host. If it fails before all has arrived, the host is as it was.
func (c Copier) Out(ctx context.Context, source, typed string) error {
	d, err := c.openDestination(typed)
	if err != nil {
		return err
	}
	defer d.folder.Close()
	above := int(d.folder.Fd())
	stage, err := newStage(above)
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", d.folder.Name(), err)
	}
	defer stage.Close()
	defer removeAt(above, stage.Name())
	if err := c.fetch(ctx, source, stage); err != nil {
		return err
	}
	is, err := kindAt(int(stage.Fd()), bundle.Top)
	if err != nil || is == bundle.Absent {
		return cmp.Or(err, errors.New("the guest sent nothing"))
	}
	name, err := bundle.Target(source, is, typed, d.is)
	for _, trial := range []bool{true, false} {
		if err == nil {
			err = merge(int(stage.Fd()), bundle.Top, above, cmp.Or(name, d.name), trial)
		}
	}
	return err
}

func (c Copier) fetch(ctx context.Context, source string, stage *os.File) error {
	bar := report.NewProgress()
	said := &remarks{total: bar.SetTotal}
	err := c.Worker.Run(ctx, nil, []*os.File{stage}, func(conn *net.UnixConn) error {
		if err := job.RequestCodec.Send(link.NewWire(conn, jobwire.MaxMessage), job.Request{Which: job.RequestMsg_Which_unpack, Unpack: &c.Limits}); err != nil {
			return err
		}
		// A guest that goes on after the job has failed is not waited for.
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		err := c.inGuest(ctx, attach.Streams{Out: watched{io.MultiWriter(conn, bar), cancel}}, said, bundle.PackArgument, source)
		if cause := context.Cause(ctx); cause != nil {
			return cause
		}
		return err
	})
	if bar.End(); err == nil && said.Len() > 0 {
		report.Say(strings.TrimSpace(said.String()))
	}
	return err
}

type watched struct {
	io.Writer
	failed func(error)
}

func (w watched) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if err != nil {
		w.failed(err)
	}
	return n, err
}

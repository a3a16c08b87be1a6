package boot

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"quoll/cli/internal/limits"
	"quoll/internal/install"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/internal/spawn"
	"quoll/schemas/job"
	"quoll/schemas/plan"
)

// Layers says why each of the layers that a host may lack is missing. Each is empty if its layer is there.
type Layers struct{ NoNamespaces, NoCgroup string }

// A Worker runs the one-shot fsds of job.capnp.
type Worker struct {
	Install install.Installation
	Limits  limits.Limits
}

// MakeImage turns an archive into a disk. The name chooses among several images in it.
func (w Worker) MakeImage(ctx context.Context, name string, archive, disk *os.File) (config job.ImageConfig, _ Layers, _ error) {
	spool, err := os.CreateTemp(filepath.Dir(disk.Name()), "quoll-spool-")
	if err != nil {
		return config, Layers{}, err
	}
	defer spool.Close()
	_ = os.Remove(spool.Name()) // Or it goes with the disk's folder.
	files := []spawn.File{{Name: "archive", File: archive}, {Name: "disk", File: disk}, {Name: "spool", File: spool}}
	layers, err := w.converse(ctx, "fsd-image", files, func(conn *net.UnixConn) (err error) {
		wire := link.NewWire(conn, jobwire.MaxMessage)
		if err = job.ImageRequestCodec.Send(wire, job.ImageRequest{Name: name, Architecture: w.Install.GuestArchitecture()}); err == nil {
			config, err = job.ImageConfigCodec.Receive(wire)
		}
		if errors.Is(err, io.EOF) {
			return nil // The job has failed, and says why.
		}
		return err
	})
	return config, layers, err
}

// Run gives the job a folder to read, which may be nil, and others to write, and lets talk use its wire.
func (w Worker) Run(ctx context.Context, readable *os.File, writable []*os.File, talk func(*net.UnixConn) error) error {
	var files []spawn.File
	if readable != nil {
		files = append(files, spawn.File{Name: "folder-ro", File: readable})
	}
	for _, folder := range writable {
		files = append(files, spawn.File{Name: "folder-rw", File: folder})
	}
	_, err := w.converse(ctx, "fsd-job", files, talk)
	return err
}

func (w Worker) converse(ctx context.Context, program string, files []spawn.File, talk func(*net.UnixConn) error) (Layers, error) {
	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	if err != nil {
		return Layers{}, err
	}
	ours, theirs := os.NewFile(uintptr(near), "command"), os.NewFile(uintptr(far), "command")
	d := newDraft(w.Install, w.Limits)
	d.opened = []*os.File{ours, theirs}
	defer d.close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return Layers{}, err
	}
	talked := make(chan error, 1)
	go func() {
		defer conn.Close()
		talked <- talk(conn.(*net.UnixConn))
	}()
	layers, err := d.runJob(ctx, program, append(files, spawn.File{Name: "command", File: theirs})...)
	d.close()
	// If either fails, the other then sees only a closed wire.
	talkErr := <-talked
	if errors.Is(talkErr, syscall.EPIPE) || errors.Is(talkErr, syscall.ECONNRESET) || talkErr == nil || ctx.Err() != nil {
		return layers, err
	}
	return layers, talkErr
}

func (d *draft) runJob(ctx context.Context, program string, files ...spawn.File) (layers Layers, err error) {
	if err := d.add(program, d.install.Program(program), nil, files...); err != nil {
		return layers, err
	}
	outcome, err := d.finishJob(ctx)
	return Layers{outcome.NoNamespaces, d.NoCgroup}, err
}

// finishJob runs the draft's one program to its end.
func (d *draft) finishJob(ctx context.Context) (plan.Outcome, error) {
	d.Job = true
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return plan.Outcome{}, err
	}
	defer null.Close()
	if err := d.limit(); err != nil {
		return plan.Outcome{}, err
	}
	s, outcome, err := d.start(ctx, null)
	if err == nil {
		s.End()
	}
	return outcome, err
}

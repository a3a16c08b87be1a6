package boot

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"

	"quoll/cli/internal/install"
	"quoll/cli/internal/limits"
	"quoll/schemas/link"
	"quoll/schemas/plan"
)

// Layers says why each of the layers that a host may lack is missing. Each is empty if its layer is there.
type Layers struct{ NoNamespaces, NoCgroup string }

// MakeImage has a jailed one-shot fsd turn a tarball into a disk.
func MakeImage(ctx context.Context, i install.Installation, l limits.Limits, archive, disk *os.File) (Layers, error) {
	return newDraft(i, l).runJob(ctx, "fsd-image", plan.File{Name: "archive", File: archive}, plan.File{Name: "disk", File: disk})
}

// A Worker runs the one-shot fsd of job.capnp.
type Worker struct {
	Install install.Installation
	Limits  limits.Limits
}

// Run gives the job a folder to read, which may be nil, and others to write, and lets talk use its wire.
func (w Worker) Run(ctx context.Context, readable *os.File, writable []*os.File, talk func(*net.UnixConn) error) error {
	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(near), "command"), os.NewFile(uintptr(far), "command")
	d := newDraft(w.Install, w.Limits)
	d.opened = []*os.File{ours, theirs}
	defer d.close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return err
	}
	files := []plan.File{{Name: "command", File: theirs}}
	if readable != nil {
		files = append(files, plan.File{Name: "folder-ro", File: readable})
	}
	for _, folder := range writable {
		files = append(files, plan.File{Name: "folder-rw", File: folder})
	}
	talked := make(chan error, 1)
	go func() {
		defer conn.Close()
		talked <- talk(conn.(*net.UnixConn))
	}()
	_, err = d.runJob(ctx, "fsd-job", files...)
	d.close()
	// If either fails, the other then sees only a closed wire.
	talkErr := <-talked
	if errors.Is(talkErr, syscall.EPIPE) || errors.Is(talkErr, syscall.ECONNRESET) || talkErr == nil || ctx.Err() != nil {
		return err
	}
	return talkErr
}

func (d *draft) runJob(ctx context.Context, job string, files ...plan.File) (layers Layers, err error) {
	d.Job = true
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return layers, err
	}
	defer null.Close()
	if err := d.add(job, d.install.Program(job), nil, files...); err != nil {
		return layers, err
	}
	if err := d.limit(0); err != nil {
		return layers, err
	}
	s, outcome, err := d.start(ctx, null)
	if err != nil {
		return layers, err
	}
	s.End()
	return Layers{outcome.NoNamespaces, d.NoCgroup}, nil
}

package boot

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/plan"
	"quoll/internal/install"
	"quoll/internal/ipc/jobwire"
	"quoll/internal/ipc/link"
	"quoll/internal/spawn"
	"quoll/schemas/fsdjob"
	planschema "quoll/schemas/plan"
)

// A Worker runs jobs: programs that do one piece of work on untrusted input, each in a jail, and exit.
type Worker struct {
	Install install.Installation
	Limits  limits.Limits
}

// Layers says why a job ran without the layers of confinement that a host may lack. Each is empty if it had that one.
type Layers struct{ NoNamespaces, NoCgroup string }

// MakeImage turns an archive into a disk. The name chooses among several images in the archive.
func (w Worker) MakeImage(
	ctx context.Context, name string, archive, disk *os.File,
) (fsdjob.ImageConfig, Layers, error) {
	spool, err := os.CreateTemp(filepath.Dir(disk.Name()), "quoll-spool-")
	if err != nil {
		return fsdjob.ImageConfig{}, Layers{}, err
	}
	defer spool.Close()
	_ = os.Remove(spool.Name()) // If this fails, it goes with the disk's directory.
	files := []spawn.File{{Name: "archive", File: archive}, {Name: "disk", File: disk}, {Name: "spool", File: spool}}
	request := fsdjob.ImageRequest{Name: name, Architecture: w.Install.GuestArchitecture()}
	var image fsdjob.ImageConfig
	layers, err := w.runWithWire(ctx, plan.ImageJob, files, func(conn *net.UnixConn) (err error) {
		wire := link.NewWire(conn, jobwire.MaxMessage)
		if err := fsdjob.ImageRequestCodec.Send(wire, request); err != nil {
			return err
		}
		image, err = fsdjob.ImageConfigCodec.Receive(wire)
		if errors.Is(err, io.EOF) {
			return nil // The job has failed, and says why.
		}
		return err
	})
	return image, layers, err
}

// Run starts the one-shot fsd of fsdjob.capnp, and lets talk use its wire. The job gets one directory to read, which
// may be nil, and others to write.
func (w Worker) Run(ctx context.Context, readable *os.File, writable []*os.File, talk func(*net.UnixConn) error) error {
	var files []spawn.File
	if readable != nil {
		files = append(files, spawn.File{Name: "folder-ro", File: readable})
	}
	for _, dir := range writable {
		files = append(files, spawn.File{Name: "folder-rw", File: dir})
	}
	_, err := w.runWithWire(ctx, plan.FileJob, files, talk)
	return err
}

// Undo starts an fsd that has no guest, for an Undo of fsdjob.capnp, and lets talk use its wire.
func (w Worker) Undo(ctx context.Context, share, heldLayer, history *os.File, talk func(*net.UnixConn) error) error {
	var files []spawn.File
	for _, dir := range []*os.File{share, heldLayer, history} {
		files = append(files, spawn.File{Name: "share-rw", File: dir})
	}
	_, err := w.runWithWire(ctx, planschema.Fsd, files, talk)
	return err
}

// FilterTerminal runs the filter of terminal.capnp for as long as talk uses its wire.
func (w Worker) FilterTerminal(ctx context.Context, talk func(*net.UnixConn) error) error {
	_, err := w.runWithWire(ctx, plan.TerminalJob, nil, talk)
	return err
}

func (w Worker) newLaunch(role, path string) (*launch, error) {
	planned, err := plan.ForJob(plan.Host(w), role, path)
	if err != nil {
		return nil, err
	}
	return newLaunch(planned, w.Limits), nil
}

// runWithWire runs one of Quoll's own jobs while talk uses the other end of its wire, and returns when both have ended.
func (w Worker) runWithWire(
	ctx context.Context, role string, files []spawn.File, talk func(*net.UnixConn) error,
) (Layers, error) {
	l, err := w.newLaunch(role, w.Install.Program(role))
	if err != nil {
		return Layers{}, err
	}
	defer l.close()
	near, far, err := link.Socketpair(syscall.SOCK_STREAM)
	if err != nil {
		return Layers{}, err
	}
	l.programFiles[role] = files
	l.give(role, "command", l.own(os.NewFile(uintptr(far), "command")))
	conn, err := net.FileConn(l.own(os.NewFile(uintptr(near), "command")))
	if err != nil {
		return Layers{}, err
	}
	talked := make(chan error, 1)
	go func() {
		defer conn.Close()
		talked <- talk(conn.(*net.UnixConn))
	}()
	outcome, jobErr := l.runJob(ctx)
	layers := Layers{NoNamespaces: outcome.NoNamespaces, NoCgroup: l.plan.Message.NoCgroup}

	// If either side fails, the other sees only a closed wire. The first failure is the one to report.
	talkErr := <-talked
	wireClosed := errors.Is(talkErr, syscall.EPIPE) || errors.Is(talkErr, syscall.ECONNRESET)
	if talkErr == nil || wireClosed || ctx.Err() != nil {
		return layers, jobErr
	}
	return layers, talkErr
}

// runJob runs the launch's one program to its end, and closes the launch.
func (l *launch) runJob(ctx context.Context) (planschema.Outcome, error) {
	defer l.close()
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return planschema.Outcome{}, err
	}
	defer null.Close()
	if err := l.addCgroups(config.Spec{}); err != nil {
		return planschema.Outcome{}, err
	}
	supervisor, outcome, err := l.start(ctx, null)
	if err != nil {
		return outcome, err
	}
	supervisor.End()
	return outcome, nil
}

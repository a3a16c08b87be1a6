package transfer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/internal/bundle"
	"quoll/schemas/agent"
)

// agentCommand returns the command that runs the guest's own agent, as root.
func agentCommand(args ...string) agent.Command {
	return agent.Command{Args: append([]string{"/proc/1/exe"}, args...), User: "0"}
}

// runInGuest runs the guest's agent. If that fails, the error is what it printed.
func (c Copier) runInGuest(ctx context.Context, streams attach.Streams, stderr *guestStderr, args ...string) error {
	streams.Err = stderr
	result, err := attach.Capture(ctx, c.VM, attach.Execution{Command: agentCommand(args...), Streams: &streams})
	if err != nil || result.Status == 0 {
		return err
	}
	fallback := fmt.Sprint("the guest ended the copy with status ", result.Status)
	return errors.New(cmp.Or(stderr.text(), result.Message, fallback))
}

// streamFromGuest is runInGuest for an agent that writes to out. Once a write fails, the guest is not waited for.
func (c Copier) streamFromGuest(ctx context.Context, out io.Writer, stderr *guestStderr, args ...string) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err := c.runInGuest(ctx, attach.Streams{Out: cancellingWriter{out, cancel}}, stderr, args...)
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}

// cancellingWriter cancels a context with the error of a write that fails.
type cancellingWriter struct {
	out    io.Writer
	cancel context.CancelCauseFunc
}

func (w cancellingWriter) Write(data []byte) (int, error) {
	n, err := w.out.Write(data)
	if err != nil {
		w.cancel(err)
	}
	return n, err
}

// Preserve has the guest make a path outlast its shutdown, by a copy in dir if need be, and returns where it is then.
// It fails with fs.ErrNotExist if the guest has no such path.
func (c Copier) Preserve(ctx context.Context, source, dir string) (string, error) {
	stderr := &guestStderr{}
	result, err := attach.Capture(ctx, c.VM, attach.Execution{
		Command: agentCommand(bundle.PreserveArgument, source, dir),
		Streams: &attach.Streams{Out: io.Discard, Err: stderr},
	})
	if err != nil {
		return source, err
	}
	switch result.Status {
	case 0:
		return source, nil
	case bundle.StatusAbsent:
		return source, fs.ErrNotExist
	case bundle.StatusCopied:
		return dir + "/" + path.Base(source), nil
	default:
		return source, errors.New(cmp.Or(stderr.text(), result.Message, "the guest could not copy it"))
	}
}

// maxStderr bounds what is kept of a guest's stderr.
const maxStderr = 4 << 10

// guestStderr keeps the start of what a guest prints on stderr.
type guestStderr struct {
	bytes.Buffer

	// setTotal, if set, is called with the size of the copy, if the guest gives that as its first line.
	setTotal func(int64)
}

func (s *guestStderr) Write(data []byte) (int, error) {
	room := maxStderr - s.Len()
	s.Buffer.Write(data[:min(len(data), room)])
	if firstLine, _, isWhole := strings.Cut(s.String(), "\n"); isWhole && s.setTotal != nil {
		if size, err := strconv.ParseInt(firstLine, 10, 64); err == nil {
			s.setTotal(max(size, 0))
			s.Next(len(firstLine) + 1)
		}
		s.setTotal = nil
	}
	return len(data), nil
}

func (s *guestStderr) text() string { return strings.TrimSpace(s.String()) }

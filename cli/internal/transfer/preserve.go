package transfer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"

	"quoll/cli/internal/attach"
	"quoll/internal/bundle"
	"quoll/schemas/agent"
)

// Preserve has the guest make a path outlast its shutdown, by a copy in dir if need be, and returns where it is then.
// It fails with fs.ErrNotExist if the guest has no such path.
func (c Copier) Preserve(ctx context.Context, source, dir string) (string, error) {
	said := &remarks{}
	command := agent.Command{Args: []string{"/proc/1/exe", bundle.PreserveArgument, source, dir}, User: "0"}
	result, err := attach.Capture(ctx, c.VM, attach.Session{Command: command, Streams: &attach.Streams{Out: io.Discard, Err: said}})
	switch {
	case err != nil || result.Status == 0:
		return source, err
	case result.Status == bundle.StatusAbsent:
		return source, fs.ErrNotExist
	case result.Status == bundle.StatusCopied:
		return dir + "/" + path.Base(source), nil
	}
	return source, errors.New(cmp.Or(strings.TrimSpace(said.String()), result.Message, "the guest could not copy it"))
}

package command

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/transfer"
	"quoll/internal/audit"
)

// copyLimits are the flags that bound what is copied out.
type copyLimits struct {
	size  string
	files int64
}

func (l *copyLimits) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&l.size, "max-size", config.Size(transfer.DefaultLimits.Bytes), "copy at most `SIZE` out of the guest")
	cmd.Flags().Int64Var(&l.files, "max-files", transfer.DefaultLimits.Files, "copy at most `N` files out of the guest")
}

// copier has no VM yet. The settings are that VM's.
func (l copyLimits) copier(home home, s config.Spec) (c transfer.Copier, err error) {
	c = transfer.Copier{Home: home.Home}
	if c.Limits.Bytes, err = units.RAMInBytes(l.size); err != nil {
		return c, fmt.Errorf("--max-size: give a size such as 50G, not %q", l.size)
	}
	c.Limits.Files = l.files
	vms, _ := home.VMs() // Its own shares count in any case.
	c.GuestWritable = s.WritableFolders()
	for _, vm := range vms {
		stored, _ := vm.Record() // One that cannot be read has no shares.
		inForce, _ := vm.InForce()
		c.GuestWritable = slices.Concat(c.GuestWritable, stored.Settings.WritableFolders(), inForce.Settings.WritableFolders())
	}
	c.Worker, err = home.worker()
	return c, err
}

// splitGuestPath reads NAME:PATH. As in Docker, what starts with / or . is the host's, whatever colons it has.
func splitGuestPath(text string) (name, path string) {
	name, path, found := strings.Cut(text, ":")
	if !found || config.CheckVMName(name) != nil {
		return "", text
	}
	return name, "/" + strings.TrimPrefix(path, "/")
}

func cpCommand() *cobra.Command {
	var limits copyLimits
	cmd := &cobra.Command{
		Use: "cp SRC DST", Short: "Copy files or folders between the host and a running VM; one side is NAME:/path",
		Example: "  quoll cp ./src dev:/work\n  quoll cp dev:/work/dist/. ./out", Args: takes(2, 2),
	}
	limits.add(cmd)
	cmd.RunE = withHome(func(home home, _ *cobra.Command, args []string) error {
		fromVM, source := splitGuestPath(args[0])
		toVM, destination := splitGuestPath(args[1])
		switch {
		case (fromVM == "") == (toVM == "") || source == "" || destination == "":
			return errors.New("write one side as NAME:/path, and the other as a path on the host\nhint: start a host's path with ./ if it has a colon")
		case args[0] == fromVM+":" || args[1] == toVM+":":
			return fmt.Errorf("the path after %s: is empty\nhint: write %[1]s:/ if you mean the guest's root", fromVM+toVM)
		case source == "-" || destination == "-":
			return errors.New("cp takes no stream\nhint: use `quoll exec NAME tar ...`")
		}
		vm, record, err := findReady(home, fromVM+toVM)
		if err != nil {
			return err
		}
		c, err := limits.copier(home, record.Settings)
		if err != nil {
			return err
		}
		c.VM, c.Owner = vm, record.User()
		defer announcePauses(vm)()
		move := c.In
		if fromVM != "" {
			move = c.Out
		}
		return interruptible(attach.Signals(), func(ctx context.Context) error {
			err := home.copied(vm.Name, record.ID, args[0], args[1], move(ctx, source, destination))
			if err == nil && fromVM != "" && !record.Ephemeral && slices.Contains(record.CopyOut, source) {
				warn(noteCopiedOut(vm, source))
			}
			return err
		})
	})
	return cmd
}

// copied journals a copy, whatever became of it, and names it in its error.
func (h home) copied(name, id, source, destination string, err error) error {
	absolute := func(side string) string {
		if path, err := filepath.Abs(side); err == nil && !strings.HasPrefix(side, name+":") {
			return path
		}
		return side
	}
	event := audit.Event{Kind: audit.EventCopy, Target: absolute(source) + " to " + absolute(destination)}
	if err != nil {
		event.Reason, err = err.Error(), fmt.Errorf("cannot copy %s: %w", source, err)
	}
	h.note(name, id, event)
	return err
}

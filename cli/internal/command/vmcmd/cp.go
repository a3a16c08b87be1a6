package vmcmd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/report"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
)

// A location is one side of a copy. Its VM is empty for the host.
type location struct{ typed, vm, path string }

// parseLocation reads NAME:PATH. As in Docker, what starts with / or . is the host's, whatever colons it has.
func parseLocation(typed string) location {
	name, path, found := strings.Cut(typed, ":")
	if !found || config.CheckVMName(name) != nil {
		return location{typed: typed, path: typed}
	}
	return location{typed: typed, vm: name, path: "/" + strings.TrimPrefix(path, "/")}
}

func checkLocations(from, to location) error {
	name := from.vm + to.vm
	switch {
	case (from.vm == "") == (to.vm == "") || from.path == "" || to.path == "":
		return hint.New("write one side as NAME:/path, and the other as a path on the host",
			"start a host's path with ./ if it has a colon")
	case from.typed == from.vm+":" || to.typed == to.vm+":":
		return hint.Wrapf(fmt.Errorf("the path after %s: is empty", name),
			"write %s:/ if you mean the guest's root", name)
	case from.path == "-" || to.path == "-":
		return hint.New("cp takes no stream", "use `quoll exec NAME tar ...`")
	}
	return nil
}

func cpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy files or folders between the host and a running VM; one side is NAME:/path",
		Example: "  quoll cp ./src dev:/work\n" +
			"  quoll cp dev:/work/dist/. ./out",
		Args: cmdutil.Takes(2, 2),
	}
	copyFlags := cmdutil.AddCopyFlags(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, args []string) error {
		from := parseLocation(args[0])
		to := parseLocation(args[1])
		if err := checkLocations(from, to); err != nil {
			return err
		}
		v, record, err := m.FindReady(from.vm + to.vm)
		if err != nil {
			return err
		}
		copier, err := copyFlags.Copier(m, record.Settings)
		if err != nil {
			return err
		}
		copier.VM = v
		copier.Owner = record.User()
		copyFiles := copier.In
		if from.vm != "" {
			copyFiles = copier.Out
		}
		stopAnnouncing := vm.AnnouncePauses(v)
		defer stopAnnouncing()
		return exit.UntilSignal(func(ctx context.Context) error {
			copyErr := copyFiles(ctx, from.path, to.path)
			if err := m.NoteCopy(v.Name, record.ID, from.typed, to.typed, copyErr); err != nil {
				return err
			}
			if from.vm != "" && !record.Ephemeral && slices.Contains(record.CopyOut, from.path) {
				report.Warn(vm.MarkCopiedOut(v, from.path))
			}
			return nil
		})
	})
	return cmd
}

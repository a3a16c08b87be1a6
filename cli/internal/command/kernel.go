package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/internal/install"
	"quoll/internal/kernel"
)

func kernelCommand() *cobra.Command {
	importCmd := &cobra.Command{
		Use: "import PATH", Args: takes(1, 1), Example: "  quoll kernel import linux-image-6.12.57-cloud-amd64.deb",
		Short: "Boot VMs with the kernel in a Debian package, in a folder with boot/ and lib/modules/, or in a file",
		RunE: withHome(func(home home, _ *cobra.Command, args []string) error {
			disks := home.Disks()
			defer disks.Close()
			k, err := kernel.Read(args[0])
			if err == nil {
				err = storeKernel(disks, k, true)
			}
			if err != nil {
				return fmt.Errorf("cannot import %s: %w", args[0], err)
			}
			return nil
		}),
	}
	update := &cobra.Command{
		Use: "update", Short: "Fetch the distribution's newest kernel with apt, without root", Example: "  quoll kernel update", Args: takes(0, 0),
		RunE: withHome(func(home home, _ *cobra.Command, _ []string) error {
			return interruptible(attach.Signals(), func(ctx context.Context) error { return updateKernel(ctx, home) })
		}),
	}
	ls := &cobra.Command{Use: "ls", Short: "List kernels, and mark the one that VMs boot", Example: "  quoll kernel ls", Args: takes(0, 0)}
	asJSON := jsonFlag(ls)
	ls.RunE = withHome(func(home home, _ *cobra.Command, _ []string) error {
		list, err := listKernels(home)
		rows := [][]string{{"RELEASE", "SOURCE", "CURRENT"}}
		for _, k := range list {
			rows = append(rows, []string{k.Release, k.Source, map[bool]string{true: "yes"}[k.Current]})
		}
		return printList(*asJSON, list, rows, err)
	})
	rm := &cobra.Command{
		Use: "rm", Short: "Go back to the installation's kernel", Example: "  quoll kernel rm", Args: destroys(0, 0),
		RunE: withHome(func(home home, _ *cobra.Command, _ []string) error {
			err := home.RemoveKernel()
			if errors.Is(err, os.ErrNotExist) {
				return errors.New("there is only the installation's kernel, which stays")
			}
			return err
		}),
	}
	return group("kernel", "Choose the kernel that guests boot", importCmd, update, ls, rm)
}

func storeKernel(disks *store.Disks, k *kernel.Kernel, pinned bool) error {
	installation, err := install.Find()
	if theirs, ours := kernel.Architecture(k.Image), installation.GuestArchitecture(); err == nil && theirs != ours {
		return fmt.Errorf("it is for %s, and guests here are %s", theirs, ours)
	}
	add := func(write func(*os.File) error) string {
		var disk store.Disk
		if err == nil {
			disk, err = disks.Add(write)
		}
		return disk.Digest
	}
	record := store.Kernel{
		Release: k.Release, Pinned: pinned, Drivers: add(func(file *os.File) error { return k.WriteInitramfs(file, nil) }),
		Modules: add(k.WriteModules), Image: add(func(file *os.File) error { _, err := file.Write(k.Image); return err }),
	}
	if err == nil {
		err = disks.SaveKernel(record)
	}
	if err == nil {
		report.Say(fmt.Sprintf("each VM boots %s from its next start", k.Release))
	}
	return err
}

func updateKernel(ctx context.Context, home home) error {
	list, err := listKernels(home)
	if err != nil {
		return err
	}
	current := list[slices.IndexFunc(list, func(k listedKernel) bool { return k.Current })]
	if current.Source == "imported" {
		return fmt.Errorf("VMs boot %s, which you imported\nhint: import a newer one, or give it up with `quoll kernel rm` and run this again", current.Release)
	}
	disks := home.Disks()
	defer disks.Close()
	folder, err := disks.Scratch()
	if err != nil {
		return err
	}
	installation, _ := install.Find() // listKernels has found it.
	k, err := kernel.Fetch(ctx, folder, installation.GuestArchitecture())
	if err != nil {
		return err
	} else if !kernel.Newer(k.Release, current.Release) {
		report.Say(current.Release + " is up to date")
		return nil
	}
	return storeKernel(disks, k, false)
}

type listedKernel struct {
	Release string `json:"release"`
	Source  string `json:"source"`
	Current bool   `json:"current"`
}

func listKernels(home home) ([]listedKernel, error) {
	installation, err := install.Find()
	if err != nil {
		return nil, err
	}
	builtIn, builtInErr := boot.BuiltInRelease(installation)
	own, current, err := boot.OwnKernel(installation, home.Home)
	list := []listedKernel{{builtIn, "built-in", !current}}
	if own.Release != "" {
		list = append(list, listedKernel{own.Release, map[bool]string{true: "imported", false: "updated"}[own.Pinned], current})
	}
	return list, cmp.Or(builtInErr, err)
}

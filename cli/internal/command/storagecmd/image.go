package storagecmd

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/command/cmdutil"
	"quoll/cli/internal/config"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/images"
	"quoll/cli/internal/report"
	"quoll/cli/internal/snapshot"
	"quoll/cli/internal/storage"
	"quoll/cli/internal/vm"
	"quoll/internal/install"
)

func imageCommand() *cobra.Command {
	return cmdutil.Parent("image", "Pull, build, import, list and remove images",
		pullCommand(), buildCommand(), importCommand(), commitCommand(),
		imageListCommand(), imageRemoveCommand(), imagePruneCommand())
}

// addsImage is the body of a command that adds an image, whose name is the last argument.
func addsImage(add func(ctx context.Context, m vm.Manager, args []string) error) cmdutil.RunE {
	return cmdutil.WithManager(func(m vm.Manager, cmd *cobra.Command, args []string) error {
		err := images.CheckName(args[len(args)-1])
		if err == nil {
			err = exit.UntilSignal(func(ctx context.Context) error { return add(ctx, m, args) })
		}
		if err != nil {
			return fmt.Errorf("cannot %s %s: %w", cmd.Name(), args[0], err)
		}
		return nil
	})
}

func pullCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "pull REF",
		Short:   "Fetch an image from a registry, with your Docker credentials",
		Example: "  quoll image pull node:22",
		Args:    cmdutil.Takes(1, 1),
	}
	flags := cmdutil.AddFlagsOf(cmd, config.KeyCA)
	insecure := cmd.Flags().Bool("insecure", false,
		"allow plain HTTP, which otherwise only a registry on loopback may use")
	cmd.RunE = addsImage(func(ctx context.Context, m vm.Manager, args []string) error {
		layer := flags.Options().Flags
		layer.Values[config.KeyImage] = args
		s, err := m.Limits.Defaults().With(layer)
		if err != nil {
			return err
		}
		if err := m.Limits.Check(s); err != nil {
			return err
		}
		fetched, err := m.Pull(ctx, s, *insecure)
		if err == nil && !fetched {
			report.Say(s.Image + " is up to date")
		}
		return err
	})
	return cmd
}

func importCommand() *cobra.Command {
	return &cobra.Command{
		Use: "import PATH NAME",
		Short: "Make an image from an OCI layout, what `docker save` writes or a root file system tarball; " +
			"a PATH of - reads stdin",
		Example: "  docker save my-app | quoll image import - my-app",
		Args:    cmdutil.Takes(2, 2),
		RunE: addsImage(func(ctx context.Context, m vm.Manager, args []string) error {
			maker, err := m.ImageImporter()
			if err != nil {
				return err
			}
			return maker.Import(ctx, args[0], args[1])
		}),
	}
}

func commitCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "commit VM NAME",
		Short:   "Make an image of a VM's files, without its shares and volumes",
		Example: "  quoll image commit dev prepared",
		Args:    cmdutil.Takes(2, 2),
		RunE: addsImage(func(ctx context.Context, m vm.Manager, args []string) error {
			return snapshot.Commit(ctx, m, args[0], args[1])
		}),
	}
}

func imageRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME...",
		Short:   "Remove images; the VMs that were made from them keep working",
		Example: "  quoll image rm node:22",
		Args:    cmdutil.Destroys(1, cmdutil.Unlimited),
		RunE:    cmdutil.ForEach(storage.RemoveImage),
	}
}

func imagePruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "prune",
		Short:   "Remove the pulled images that no VM uses, and the templates",
		Example: "  quoll image prune",
		Args:    cmdutil.Destroys(0, 0),
	}
	all := cmd.Flags().BoolP("all", "a", false, "remove imported and committed ones too, which cannot be fetched again")
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) error {
		return storage.PruneImages(m, *all)
	})
	return cmd
}

type listedImage struct {
	Name    string    `json:"name"`
	Bytes   int64     `json:"bytes"`
	BuiltIn bool      `json:"built_in"`
	Added   time.Time `json:"added"`
	Pulled  string    `json:"pulled"`
	UsedBy  []string  `json:"used_by"`
}

func imageListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List images",
		Example: "  quoll image ls",
		Args:    cmdutil.Takes(0, 0),
	}
	asJSON := cmdutil.JSONFlag(cmd)
	cmd.RunE = cmdutil.WithManager(func(m vm.Manager, _ *cobra.Command, _ []string) error {
		base, err := listBaseImage(m)
		if err != nil {
			return err
		}
		list := []listedImage{base}
		users, _ := m.UsedByVMs() // `quoll ls` warns of what cannot be read.
		stored, readErr := m.Images()
		for _, image := range stored {
			list = append(list, listedImage{
				Name:   image.Name,
				Bytes:  image.Bytes,
				Added:  image.Imported,
				Pulled: image.Pulled,
				UsedBy: append([]string{}, users[image.Digest]...),
			})
		}
		table := cmdutil.Table{{"NAME", "SIZE", "ADDED", "USED BY"}}
		for _, image := range list {
			table.Add(image.Name, config.Size(image.Bytes), report.Time(image.Added), strings.Join(image.UsedBy, ", "))
		}
		return cmdutil.PrintList(*asJSON, list, table, readErr)
	})
	return cmd
}

func listBaseImage(m vm.Manager) (listedImage, error) {
	installation, err := install.Find()
	if err != nil {
		return listedImage{}, err
	}
	info, err := os.Stat(installation.BaseImage())
	if err != nil {
		return listedImage{}, err
	}
	users := []string{}
	vms, _ := m.VMs() // `quoll ls` warns of what cannot be read.
	for _, v := range vms {
		record, _ := v.Record() // Likewise.
		if record.Settings.Image == config.BaseImage {
			users = append(users, v.Name)
		}
	}
	return listedImage{
		Name:    config.BaseImage,
		Bytes:   info.Size(),
		BuiltIn: true,
		Added:   info.ModTime().UTC(),
		UsedBy:  users,
	}, nil
}

package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/config"
	"quoll/cli/internal/images"
	"quoll/cli/internal/report"
	"quoll/internal/install"
)

func imageCommand() *cobra.Command {
	importCmd := &cobra.Command{
		Use: "import PATH NAME", Args: takes(2, 2),
		Short:   "Make an image from an OCI layout, what `docker save` writes or a root file system tarball; a PATH of - reads stdin",
		Example: "  docker save my-app | quoll image import - my-app",
		RunE: making("import", func(ctx context.Context, _ home, maker images.Maker, args []string) error {
			return maker.Import(ctx, args[0], args[1])
		}),
	}
	commitCmd := &cobra.Command{
		Use: "commit VM NAME", Args: takes(2, 2), Example: "  quoll image commit dev prepared",
		Short: "Make an image of a VM's files, without its shares and volumes", RunE: making("commit", commit),
	}
	ls := &cobra.Command{Use: "ls", Short: "List images", Example: "  quoll image ls", Args: takes(0, 0)}
	asJSON := jsonFlag(ls)
	ls.RunE = withHome(func(home home, _ *cobra.Command, _ []string) error { return listImages(home, *asJSON) })
	rm := &cobra.Command{
		Use: "rm NAME...", Short: "Remove images; the VMs that were made from them keep working", Example: "  quoll image rm node:22",
		Args: destroys(1, -1), RunE: forEach(removeImage),
	}
	prune := &cobra.Command{Use: "prune", Short: "Remove the pulled images that no VM uses, and the templates", Example: "  quoll image prune", Args: destroys(0, 0)}
	all := prune.Flags().BoolP("all", "a", false, "remove imported and committed ones too, which cannot be fetched again")
	prune.RunE = withHome(func(home home, _ *cobra.Command, _ []string) error { return pruneImages(home, *all) })
	return group("image", "Pull, import, list and remove images", pullCommand(), importCmd, commitCmd, ls, rm, prune)
}

// making runs a command that adds an image, whose name is the last argument.
func making(verb string, add func(context.Context, home, images.Maker, []string) error) func(*cobra.Command, []string) error {
	return withHome(func(home home, _ *cobra.Command, args []string) error {
		worker, err := home.worker()
		if err = cmp.Or(images.CheckName(args[len(args)-1]), err); err == nil {
			err = interruptible(attach.Signals(), func(ctx context.Context) error {
				return add(ctx, home, images.Maker{Home: home.Home, Worker: worker}, args)
			})
		}
		if err != nil {
			return fmt.Errorf("cannot %s %s: %w", verb, args[0], err)
		}
		return nil
	})
}

func pullCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "pull REF", Args: takes(1, 1), Short: "Fetch an image from a registry, with your Docker credentials", Example: "  quoll image pull node:22",
	}
	var layer config.Layer
	cmd.Flags().StringArrayVar(&layer.CA, "ca", nil, "trust the CA in `FILE` too")
	insecure := cmd.Flags().Bool("insecure", false, "allow plain HTTP, which otherwise only a registry on loopback may use")
	cmd.RunE = making("pull", func(ctx context.Context, home home, maker images.Maker, args []string) error {
		layer.Image = args[0]
		s, err := home.limits.Defaults().With(layer)
		if err = cmp.Or(err, home.limits.Check(s)); err != nil {
			return err
		}
		fetched, err := pull(ctx, maker, s, *insecure)
		if err == nil && !fetched {
			report.Say(s.Image + " is up to date")
		}
		return err
	})
	return cmd
}

func pull(ctx context.Context, maker images.Maker, s config.Spec, plainHTTP bool) (fetched bool, _ error) {
	// The library looks there for Docker's credential helpers.
	if err := os.Setenv("PATH", strings.Join(projects(s).Path(), ":")); err != nil {
		return false, err
	}
	return maker.Pull(ctx, s.Image, images.Trust{CAs: s.CAs, PlainHTTP: plainHTTP})
}

func (h home) pullIfAbsent(ctx context.Context, s config.Spec) error {
	if s.Image == config.BaseImage {
		return nil
	}
	_, absent := images.Find(h.Home, s.Image)
	if !errors.Is(absent, images.ErrNoImage) {
		return absent
	}
	worker, err := h.worker()
	if err != nil {
		return err
	}
	report.Say("pulling " + s.Image)
	if _, err := pull(ctx, images.Maker{Home: h.Home, Worker: worker}, s, false); err != nil {
		return fmt.Errorf("%w, and it cannot be pulled: %w\nhint: `quoll image ls` lists those that you have, and `quoll image import` adds one", absent, err)
	}
	return nil
}

func removeImage(home home, name string) error {
	if err := images.CheckName(name); name == config.BaseImage {
		return errors.New("base is built in, and cannot be removed")
	} else if err != nil {
		return err
	}
	image, err := images.Find(home.Home, name)
	if errors.Is(err, images.ErrNoImage) {
		return fmt.Errorf("%w\nhint: `quoll image ls` lists them", err)
	} else if err := home.RemoveImage(cmp.Or(image.Name, name)); err != nil { // One that cannot be read can go too.
		return err
	}
	if users, _ := home.UsedByVMs(); err == nil && users[image.Digest] != nil {
		report.Say(fmt.Sprintf("the disk of %s stays for as long as it is used by %s", name, strings.Join(users[image.Digest], ", ")))
	}
	return nil
}

func pruneImages(home home, all bool) error {
	users, usersErr := home.UsedByVMs()
	stored, err := home.Images()
	if err := errors.Join(usersErr, err); err != nil {
		return fmt.Errorf("nothing was removed, since it is not known what is in use: %w", err)
	}
	for _, image := range stored {
		if users[image.Digest] != nil || image.Pulled == "" && !all {
			continue
		} else if err := home.RemoveImage(image.Name); err != nil {
			return err
		}
		report.Say("removed " + image.Name)
	}
	home.RemoveTemplates()
	return home.Collect()
}

func listImages(home home, asJSON bool) error {
	type listed struct {
		Name    string    `json:"name"`
		Bytes   int64     `json:"bytes"`
		BuiltIn bool      `json:"built_in"`
		Added   time.Time `json:"added"`
		Pulled  string    `json:"pulled"`
		UsedBy  []string  `json:"used_by"`
	}
	installation, err := install.Find()
	if err != nil {
		return err
	}
	base, err := os.Stat(installation.BaseImage())
	if err != nil {
		return err
	}
	list := []listed{{config.BaseImage, base.Size(), true, base.ModTime().UTC(), "", []string{}}}
	vms, _ := home.VMs() // `quoll ls` warns of what cannot be read.
	for _, vm := range vms {
		if record, _ := vm.Record(); record.Settings.Image == config.BaseImage {
			list[0].UsedBy = append(list[0].UsedBy, vm.Name)
		}
	}
	users, _ := home.UsedByVMs()
	stored, unreadable := home.Images()
	for _, image := range stored {
		list = append(list, listed{image.Name, image.Bytes, false, image.Imported, image.Pulled, append([]string{}, users[image.Digest]...)})
	}
	rows := [][]string{{"NAME", "SIZE", "ADDED", "USED BY"}}
	for _, image := range list {
		rows = append(rows, []string{image.Name, config.Size(image.Bytes), when(image.Added), strings.Join(image.UsedBy, ", ")})
	}
	return printList(asJSON, list, rows, unreadable)
}

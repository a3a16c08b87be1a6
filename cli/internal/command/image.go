package command

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/install"
	"quoll/cli/internal/spec"
)

func imageCommand() *cobra.Command {
	importCmd := &cobra.Command{
		Use: "import PATH NAME", Args: takes(2, 2),
		Short:   "Make an image from a root file system tarball; a PATH of - reads stdin",
		Example: "  docker export $(docker create debian) | quoll image import - debian",
		RunE: withHome(func(home home, _ *cobra.Command, args []string) error {
			err := interruptible(attach.Signals(), func(ctx context.Context) error { return importImage(ctx, home, args[0], args[1]) })
			if err != nil {
				return fmt.Errorf("cannot import %s: %w", args[0], err)
			}
			return nil
		}),
	}
	ls := &cobra.Command{Use: "ls", Short: "List images", Example: "  quoll image ls", Args: takes(0, 0)}
	asJSON := jsonFlag(ls)
	ls.RunE = withHome(func(home home, _ *cobra.Command, _ []string) error { return listImages(home, *asJSON) })
	return group("image", "Import and list images", importCmd, ls)
}

func importImage(ctx context.Context, home home, path, name string) error {
	if err := spec.CheckImageName(name); err != nil {
		return err
	}
	if name == spec.BaseImage {
		return errors.New("base is the built-in image; choose another name")
	}
	installation, err := install.Find()
	if err != nil {
		return err
	}
	archive := os.Stdin
	if path != "-" {
		if archive, err = os.Open(path); err != nil {
			return errors.Unwrap(err)
		}
		defer archive.Close()
	}
	if info, err := archive.Stat(); err == nil && info.IsDir() {
		return fmt.Errorf("it is a folder\nhint: run `tar -C %s -c . | quoll image import - %s`", path, name)
	}
	image, err := home.AddDisk(func(disk *os.File) error {
		_, err := boot.MakeImage(ctx, installation, home.limits, archive, disk)
		return err
	})
	if err != nil {
		return err
	}
	image.Name = name
	return home.SaveImage(image)
}

func listImages(home home, asJSON bool) error {
	type listed struct {
		Name    string `json:"name"`
		Bytes   int64  `json:"bytes"`
		BuiltIn bool   `json:"built_in"`
	}
	installation, err := install.Find()
	if err != nil {
		return err
	}
	base, err := os.Stat(installation.BaseImage())
	if err != nil {
		return err
	}
	list := []listed{{spec.BaseImage, base.Size(), true}}
	images, unreadable := home.Images()
	for _, image := range images {
		list = append(list, listed{image.Name, image.Bytes, false})
	}
	if asJSON {
		return errors.Join(printJSON(list), unreadable)
	}
	rows := [][]string{{"NAME", "SIZE"}}
	for _, image := range list {
		rows = append(rows, []string{image.Name, spec.Size(image.Bytes)})
	}
	return errors.Join(printTable(rows), unreadable)
}

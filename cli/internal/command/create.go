package command

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/boot"
	"quoll/cli/internal/clone"
	"quoll/cli/internal/config"
	"quoll/cli/internal/images"
	"quoll/cli/internal/store"
	"quoll/internal/install"
)

func (f *flags) record(ctx context.Context, home home, command []string) (store.Record, error) {
	own, err := config.ReadSettings(home.ConfigPath("settings.toml"))
	if err != nil {
		return store.Record{}, err
	}
	s, err := f.over(ctx, home, "", command, func(layers ...config.Layer) (config.Spec, error) {
		return home.limits.Defaults().With(append([]config.Layer{own}, layers...)...)
	})
	return store.Record{
		ID: newID(), Created: time.Now().UTC(), Settings: s,
		CommandFolder: startingFolder(s), CommandTerminal: f.withTTY, CommandStdin: f.interactive,
	}, err
}

func newID() string {
	id := make([]byte, 16)
	_, _ = rand.Read(id)
	return hex.EncodeToString(id)
}

func createCommand() *cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use: "create NAME [FLAGS] [-- CMD...]", DisableFlagsInUseLine: true,
		Short:   "Define a VM that keeps its disk, without booting it",
		Long:    "Define a VM that keeps its disk, without booting it.\nWith a CMD, the VM runs it at each start and stops when it ends. With none, it waits for `quoll exec`.",
		Example: "  quoll create dev --share .:rw --allow github.com && quoll start dev",
	}
	f.addVM(cmd)
	cmd.RunE = withHome(func(home home, cmd *cobra.Command, args []string) error {
		command, err := afterDash(cmd, args, 1)
		if err != nil {
			return err
		}
		record, err := f.record(cmd.Context(), home, command)
		if err != nil {
			return err
		}
		return interruptible(attach.Signals(), func(ctx context.Context) error {
			machine, err := create(ctx, home, args[0], record)
			if err == nil {
				machine.Claim.Release()
			}
			return err
		})
	})
	return cmd
}

func (h home) machine(record store.Record) (boot.Machine, error) {
	installation, err := install.Find()
	return boot.Machine{Install: installation, Limits: h.limits, Home: h.Home, Record: record}, err
}

// checkUsable spares the user a VM that could never start. Start checks all of it again.
func (h home) checkUsable(s config.Spec) error {
	errs := []error{h.limits.Check(s)}
	for _, share := range s.Shares {
		folder, err := boot.OpenShare(h.Home, share)
		errs, _ = append(errs, err), folder.Close()
		if err == nil && share.Mode == config.Clone {
			errs = append(errs, clone.Check(context.Background(), share.Host))
		}
	}
	for _, volume := range s.Volumes {
		_, err := h.Volume(volume.Name)
		errs = append(errs, err)
	}
	return cmp.Or(errs...)
}

// checkName spares the user the work of making a VM under a name that is taken.
func (h home) checkName(name string) error {
	if _, err := h.VM(name); !errors.Is(err, store.ErrNoVM) {
		return cmp.Or(err, store.NameTaken(name))
	}
	return h.CheckNoReview(name)
}

func create(ctx context.Context, home home, name string, record store.Record) (m boot.Machine, err error) {
	if m, err = home.machine(record); err != nil {
		return m, err
	}
	if err := cmp.Or(config.CheckVMName(name), home.checkUsable(record.Settings), home.checkName(name)); err != nil {
		return m, err
	}
	disks := home.Disks()
	defer disks.Close()
	if record.ImageDigest == "" {
		image, err := home.imageFor(ctx, disks, m)
		if err != nil {
			return m, err
		}
		m.Record.ImageDigest, m.Record.ImageConfig = image.Digest, image.Config
	}
	mayBeKept := !record.Ephemeral || len(record.CopyOut) > 0
	m.Claim, err = home.Create(name, m.Record, func(path string) error { return boot.FormatDisk(ctx, path, mayBeKept) })
	return m, err
}

// imageFor returns the image of a new VM, whose disk stays until disks is closed.
func (h home) imageFor(ctx context.Context, disks *store.Disks, m boot.Machine) (image store.Image, err error) {
	if err := h.pullIfAbsent(ctx, m.Record.Settings); err != nil {
		return image, err
	}
	if name := m.Record.Settings.Image; name != config.BaseImage {
		if err := disks.Hold(); err != nil {
			return image, err
		}
		return images.Find(h.Home, name)
	}
	if !m.Record.Ephemeral {
		// An upgrade replaces the installation's copy, and the VM's disk is laid over this one.
		image.Disk, err = disks.Add(func(disk *os.File) error { return copyFile(disk, m.Install.BaseImage()) })
	}
	return image, err
}

func copyFile(to io.Writer, path string) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	_, err = io.Copy(to, from)
	return err
}
